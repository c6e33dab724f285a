"""Empties the hosts that are draining, by suspending their sandboxes and waking them elsewhere."""

from sandfarm_core.dispatch import Dispatcher
from sandfarm_core.records import Operation, new_id
from sandfarm_core.states import OperationKind
from sandfarm_core.store import Store
from sandfarm_scheduler.placement import PLACEMENT_LUA


class Draining:
    def __init__(self, store: Store, dispatcher: Dispatcher, queue_timeout_s: float) -> None:
        self._actions = store.database.actions(__package__, *PLACEMENT_LUA, "transitions.lua", "draining.lua")
        self._dispatcher = dispatcher
        self._waking = {"kind": OperationKind.WAKE_SANDBOX, "queue_timeout_ms": round(queue_timeout_s * 1000)}

    def advance(self) -> None:
        """Only a few sandboxes of a host move at once, so this never takes long."""
        for action in ("wake_next", "suspend_next"):
            while operation := self._actions.run(action, Operation, operation_id=new_id("op"), **self._waking):
                self._dispatcher.send(operation)
