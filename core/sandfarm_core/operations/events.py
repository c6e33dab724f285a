"""The logs from which event streams are replayed. An event is a record as one change left it."""

import msgspec
from msgspec.structs import replace

from sandfarm_core.records import Evaluation, Operation, Sandbox, Task
from sandfarm_core.redis.bookkeeping import StoredOperation
from sandfarm_core.redis.database import Database
from sandfarm_core.states import OperationState

Event = Operation | Sandbox | Task | Evaluation
_TYPES: dict[str, type[Event]] = {"operation": Operation, "sandbox": Sandbox, "task": Task, "evaluation": Evaluation}
_BATCH = 500


def decode_event(kind: str, text: str | bytes) -> Event:
    return msgspec.json.decode(text, type=_TYPES[kind])


def _as_it_was(operation: Operation, note: str) -> Operation:
    """`event_log.lua` writes the note."""
    *numbers, host = note.split(" ", 3)
    seq, phase_count, attempt = map(int, numbers)
    *over, current = operation.phases[:phase_count]
    return replace(
        operation,
        seq=seq,
        state=OperationState.RUNNING if attempt else OperationState.QUEUED,
        phases=[*over, replace(current, ended_at=None)],
        attempt=attempt,
        host=host or None,
        ended_at=None,
        error=None,
    )


class Events:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis

    def of_operation(self, operation_id: str, after: int) -> list[Operation]:
        """Each version that it has had since then."""
        if (text := self._redis.get(f"sf:operation:{operation_id}")) is None:
            return []
        stored, latest = msgspec.json.decode(text, type=StoredOperation), msgspec.json.decode(text, type=Operation)
        logged = self._redis.lrange(f"sf:operation-log:{operation_id}", 0, -1)
        versions = [
            *(_as_it_was(latest, note) for note in stored.versions.split(";")[1:]),
            *(msgspec.json.decode(each, type=Operation) for each in logged),
            latest,
        ]
        by_seq = {version.seq: version for version in versions if version.seq > after}
        return [by_seq[seq] for seq in sorted(by_seq)]

    def of_project(self, project: str, after: int) -> list[Event]:
        """The next batch. Sequence numbers have no holes, so a first one above `after + 1` shows a loss."""
        events: list[Event] = []
        for _, fields in self._redis.xrange(f"sf:project:{project}:events", f"{after + 1}-0", "+", count=_BATCH):
            ((kind, text),) = fields.items()
            events.append(decode_event(kind.decode(), text))
        return events

    def latest_seq(self, project: str) -> int:
        return int(self._redis.get(f"sf:project:{project}:seq") or 0)
