"""The scheduler's duties, one round at a time. Every step is atomic, so two schedulers at once do no harm."""

from collections.abc import Callable

import structlog

from sandfarm_core.dispatch import Dispatcher
from sandfarm_core.records import Operation, Task, new_id
from sandfarm_core.store import Store
from sandfarm_scheduler.placement import Placement

log = structlog.get_logger()

LEADER_LEASE_S = 3
_STEPS_PER_ROUND = 200  # so that one duty cannot crowd out the others


class Upkeep:
    """Each duty returns whether it left work undone."""

    def __init__(self, store: Store, dispatcher: Dispatcher) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._placement = Placement(store)
        self._actions = store.database.actions(__package__, "upkeep.lua")
        self._id = new_id("scheduler")

    def lead(self) -> bool:
        """Take or keep the lease that picks one scheduler among many."""
        return bool(self._actions.run("lead", bool, id=self._id, lease_ms=LEADER_LEASE_S * 1000))

    def resign(self) -> None:
        self._actions.run("resign", bool, id=self._id)

    def admit_queued(self) -> bool:
        """Someone is waiting for each sandbox, so those go before tasks."""
        return self._dispatch_each(self._placement.admit_next) or self._dispatch_each(self._placement.admit_next_task)

    def retry_lost_tasks(self) -> bool:
        return self._repeat("retry_next_lost_task")

    def fail_late_tasks(self) -> bool:
        return self._repeat("fail_next_late_task")

    def expire_overdue(self) -> bool:
        return self._dispatch_each(lambda: self._actions.run("expire_next", Operation, operation_id=new_id("op")))

    def rest_idle(self) -> bool:
        return self._dispatch_each(lambda: self._actions.run("rest_next_idle", Operation, operation_id=new_id("op")))

    def redispatch_stalled(self) -> bool:
        return self._dispatch_each(lambda: self._actions.run("next_stalled", Operation))

    def forget_ended(self, retention_s: float) -> bool:
        actions = ("forget_next", "forget_next_problem_set")
        return any(self._repeat(action, retention_ms=retention_s * 1000) for action in actions)

    def remove_silent_hosts(self, timeout_s: float) -> None:
        for host_id in self._store.hosts.silent_for(timeout_s):
            if self._store.hosts.remove(host_id, "its host stopped answering", if_silent_for_s=timeout_s):
                log.warning("host lost", host=host_id)
                self._dispatcher.discard_queues(host_id)

    def _repeat(self, action: str, **arguments: object) -> bool:
        return all(self._actions.run(action, bool, **arguments) for _ in range(_STEPS_PER_ROUND))

    def _dispatch_each(self, next_operation: Callable[[], Operation | Task | None]) -> bool:
        for _ in range(_STEPS_PER_ROUND):
            operation = next_operation()
            if operation is None:
                return False
            self._dispatcher.send(operation)
        return True
