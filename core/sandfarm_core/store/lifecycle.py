"""Sandboxes and operations: reading them, and the actions of `actions.lua`."""

from msgspec import Struct

from sandfarm_core.errors import RequestError
from sandfarm_core.records import Change, Operation, Sandbox, new_id
from sandfarm_core.states import EndReason, SandboxState
from sandfarm_core.store.database import Database
from sandfarm_core.store.table import Table


class Claim(Struct, frozen=True):
    sandbox: Sandbox
    operation: Operation
    env: str  # JSON


def ended_error(sandbox: Sandbox) -> RequestError:
    return RequestError(
        "sandbox_ended", f"sandbox {sandbox.id} has ended: {sandbox.end_message}", reason=sandbox.end_reason
    )


class Sandboxes(Table[Sandbox]):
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


class Operations(Table[Operation]):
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
