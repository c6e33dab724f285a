"""Reading, claiming and canceling the operations on sandboxes."""

from sandfarm_core.records import (
    Operation,
    Sandbox,
    SavedState,
    new_id,
)
from sandfarm_core.redis.database import Database
from sandfarm_core.redis.table import Table
from sandfarm_core.sandboxes.store import Claim
from sandfarm_core.states import OperationKind, SandboxState


class Operations(Table[Operation]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, "operation", Operation)
        self._actions = database.actions(__package__, "operation_actions.lua")
        self._sandboxes = Table(database, "sandbox", Sandbox)

    def cancel(self, project: str, operation_id: str) -> Operation:
        """Cancel a create. Returns the operation that cleans up after it, which the caller dispatches."""
        return self._actions.must("cancel", Operation, project=project, id=operation_id, operation_id=new_id("op"))

    def claim(self, operation_id: str, host_id: str, phase: str) -> Claim | None:
        """Take an operation's lease. None means that it has ended, is another host's, or is held."""
        claimant = new_id("")
        return self._actions.run_repeatable(
            "claim", Claim, id=operation_id, host=host_id, phase=phase, claimant=claimant
        )

    def open_delete(self, operation_id: str, host_id: str) -> Claim | None:
        """Removing a machine twice does no harm, so a delete that has nothing to store is only read, not claimed."""
        (operation,) = self.get_many([operation_id])
        if operation is None or operation.state.is_final or operation.host != host_id:
            return None
        assert operation.kind is OperationKind.DELETE_SANDBOX
        (sandbox,) = self._sandboxes.get_many([operation.sandbox_id])
        return Claim(sandbox, operation) if sandbox and sandbox.state is SandboxState.STOPPING else None

    def enter_phase(self, claim: Claim, phase: str, *, is_uploading: bool = False) -> bool:
        """Record progress. False means that the claim no longer stands."""
        return bool(self._actions.run("enter_phase", bool, phase=phase, is_uploading=is_uploading, **claim.arguments))

    def start_forks(self, claim: Claim, saved: SavedState) -> bool:
        """Let a fork's copies start on its host, from a state that is still to be uploaded."""
        return bool(self._actions.run("start_forks", bool, saved=saved, **claim.arguments))
