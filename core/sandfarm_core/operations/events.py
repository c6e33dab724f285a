"""The logs from which event streams are replayed. An event is a record as one change left it."""

import msgspec

from sandfarm_core.records import Evaluation, Operation, Sandbox, Task
from sandfarm_core.redis.database import Database

Event = Operation | Sandbox | Task | Evaluation
_TYPES: dict[str, type[Event]] = {"operation": Operation, "sandbox": Sandbox, "task": Task, "evaluation": Evaluation}
_BATCH = 500


def decode_event(kind: str, text: str | bytes) -> Event:
    return msgspec.json.decode(text, type=_TYPES[kind])


class Events:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis

    def of_operation(self, operation_id: str, after: int) -> list[Operation]:
        """Once the log has expired, the record itself is the one event."""
        texts = self._redis.lrange(f"sf:operation-log:{operation_id}", 0, -1)
        texts = texts or filter(None, [self._redis.get(f"sf:operation:{operation_id}")])
        return [event for text in texts if (event := msgspec.json.decode(text, type=Operation)).seq > after]

    def of_project(self, project: str, after: int) -> list[Event]:
        """The next batch. Sequence numbers have no holes, so a first one above `after + 1` shows a loss."""
        events: list[Event] = []
        for _, fields in self._redis.xrange(f"sf:project:{project}:events", f"{after + 1}-0", "+", count=_BATCH):
            ((kind, text),) = fields.items()
            events.append(decode_event(kind.decode(), text))
        return events

    def latest_seq(self, project: str) -> int:
        return int(self._redis.get(f"sf:project:{project}:seq") or 0)
