"""Sandboxes and operations: reading them, and the actions of `actions.lua`."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from sandfarm_core.errors import RequestError, not_found
from sandfarm_core.records import Change, Operation, Sandbox, new_id
from sandfarm_core.states import EndReason, SandboxState
from sandfarm_core.store.database import Database

R = TypeVar("R", Sandbox, Operation)

MAX_EXAMINED_PER_PAGE = 1000


class Page(Struct, Generic[R]):
    data: list[R]
    next_cursor: int | None


class Claim(Struct, frozen=True):
    sandbox: Sandbox
    operation: Operation
    env: str  # JSON


def ended_error(sandbox: Sandbox) -> RequestError:
    return RequestError(
        "sandbox_ended", f"sandbox {sandbox.id} has ended: {sandbox.end_message}", reason=sandbox.end_reason
    )


class _Records(Generic[R]):
    def __init__(self, database: Database, kind: str, record_type: type[R]) -> None:
        self._redis = database.redis
        self._actions = database.actions(__package__, "actions.lua")
        self._kind = kind
        self._decoder: msgspec.json.Decoder[R] = msgspec.json.Decoder(record_type)

    def get_many(self, ids: list[str]) -> list[R | None]:
        texts = self._redis.mget([f"sf:{self._kind}:{record_id}" for record_id in ids]) if ids else []
        return [text and self._decoder.decode(text) for text in texts]

    def get(self, project: str, record_id: str) -> R:
        """Another project's record looks like a missing one."""
        (record,) = self.get_many([record_id])
        if record is None or record.project != project:
            raise not_found(self._kind, record_id)
        return record

    def page(
        self, project: str, matches: Callable[[R], bool], limit: int, cursor: int | None, *, only_open: bool
    ) -> Page[R]:
        """List newest first. The work is bounded, so a page may be short and yet have a successor."""
        index = f"sf:project:{project}:{self._kind}:{'open' if only_open else 'all'}"
        found: list[R] = []
        examined = 0
        while examined < MAX_EXAMINED_PER_PAGE:
            size = max(limit + 1, 100)
            below = "+inf" if cursor is None else f"({cursor}"
            batch = self._redis.zrevrangebyscore(index, below, "-inf", start=0, num=size, withscores=True)
            records = self.get_many([record_id.decode() for record_id, _ in batch])
            for (_, position), record in zip(batch, records, strict=True):
                if len(found) == limit:
                    return Page(found, cursor)
                cursor = int(position)
                if record is not None and matches(record):
                    found.append(record)
            if len(batch) < size:
                return Page(found, None)
            examined += size
        return Page(found, cursor)


class Sandboxes(_Records[Sandbox]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, "sandbox", Sandbox)

    def stop(self, project: str, sandbox_id: str, reason: EndReason, message: str) -> Change:
        """Open a delete operation, or return the one that exists. The caller dispatches it."""
        return self._actions.must(
            "stop", Change, project=project, id=sandbox_id, operation_id=new_id("op"), reason=reason, message=message
        )

    def extend(self, project: str, sandbox_id: str, lifetime_s: float) -> Sandbox:
        sandbox = self._actions.must("extend", Sandbox, project=project, id=sandbox_id, lifetime_s=lifetime_s)
        if sandbox.end_reason:
            raise ended_error(sandbox)
        return sandbox

    def mark_running(self, claim: Claim) -> bool:
        """Finish a create. False means that the claim no longer stands, and the machine must go."""
        operation = claim.operation
        arguments = {"id": operation.id, "attempt": operation.attempt, "epoch": claim.sandbox.epoch}
        return bool(self._actions.run("mark_running", bool, **arguments))

    def mark_ended(self, sandbox: Sandbox, reason: EndReason | None = None, message: str | None = None) -> bool:
        """Record that nothing is left of a sandbox on its host, unless it has moved on since it was read."""
        assert reason or sandbox.state is SandboxState.STOPPING
        arguments = {"id": sandbox.id, "epoch": sandbox.epoch, "from": sandbox.state}
        return bool(self._actions.run("mark_ended", bool, reason=reason, message=message, **arguments))

    def on_host(self, host_id: str) -> list[Sandbox]:
        ids = [member.decode() for member in self._redis.smembers(f"sf:host:{host_id}:sandboxes")]
        return [sandbox for sandbox in self.get_many(ids) if sandbox]


class Operations(_Records[Operation]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, "operation", Operation)

    def cancel(self, project: str, operation_id: str) -> Operation:
        """Cancel a create. Returns the operation that cleans up after it, which the caller dispatches."""
        return self._actions.must("cancel", Operation, project=project, id=operation_id, operation_id=new_id("op"))

    def claim(self, operation_id: str, host_id: str, phase: str) -> Claim | None:
        """Take an operation's lease. None means that it has ended, is another host's, or is held."""
        return self._actions.run("claim", Claim, id=operation_id, host=host_id, phase=phase)

    def enter_phase(self, claim: Claim, phase: str) -> bool:
        """Record progress. False means that the claim no longer stands."""
        operation = claim.operation
        return bool(self._actions.run("enter_phase", bool, id=operation.id, attempt=operation.attempt, phase=phase))
