"""The scheduler's duties, one round at a time. Every step is atomic, so two schedulers at once do no harm."""

from collections.abc import Callable

import structlog

from sandfarm_core.operations.dispatch import Dispatcher
from sandfarm_core.placement.placement import Placement
from sandfarm_core.records import Host, Operation, Task
from sandfarm_core.storage.uploads import Uploads
from sandfarm_core.store import Store
from sandfarm_core.upkeep.deadlines import Deadlines
from sandfarm_core.upkeep.leadership import Agenda, Leadership
from sandfarm_core.upkeep.retention import Retention
from sandfarm_scheduler.silence import in_mass_silence, is_drained

log = structlog.get_logger()

LEADER_LEASE_S = 3
_LONGEST_UPLOAD_S = 3600
_STEPS_PER_ROUND = 200  # so that one duty cannot crowd out the others


class Upkeep:
    """Each duty returns whether it left work undone."""

    def __init__(self, store: Store, dispatcher: Dispatcher) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._placement = Placement(store)
        self._leadership = Leadership(store.database, LEADER_LEASE_S)
        self._deadlines = Deadlines(store.database)
        self._retention = Retention(store.database)
        self._is_mass_silence = False
        self._mass_silence_seen_at = 0

    def survey(self) -> Agenda:
        return self._leadership.survey()

    def resign(self) -> None:
        self._leadership.resign()

    def admit_sandboxes(self) -> bool:
        return self._dispatch_each(self._placement.admit_next)

    def admit_tasks(self) -> bool:
        return self._dispatch_each(self._placement.admit_next_task)

    def retry_lost_tasks(self, as_of: int | None = None) -> bool:
        """During a mass silence they run again wherever they can, and the lost attempts are not held against them."""
        return _repeat(lambda: self._deadlines.retry_next_lost_task(as_of, is_excused=self._is_mass_silence))

    def fail_late_tasks(self) -> bool:
        return _repeat(self._deadlines.fail_next_late_task)

    def expire_overdue(self) -> bool:
        return self._dispatch_each(self._deadlines.expire_next)

    def rest_idle(self) -> bool:
        return self._dispatch_each(self._deadlines.rest_next_idle)

    def take_checkpoints(self) -> bool:
        return self._dispatch_each(self._deadlines.checkpoint_next)

    def redispatch_stalled(self) -> bool:
        return self._dispatch_each(self._deadlines.next_stalled)

    def forget_records(self, retention_s: float, evaluation_retention_s: float = 0) -> bool:
        return self._retention.forget_some_records(retention_s, max(retention_s, evaluation_retention_s))

    def forget_objects(self, retention_s: float, evaluation_retention_s: float = 0) -> bool:
        """Problem sets stay as long as evaluations do, whose harnesses' files need them."""
        longer_s = max(retention_s, evaluation_retention_s)
        has_more = _repeat(lambda: self._retention.forget_next_problem_set(longer_s))
        has_more = self._store.holds.review_writes(_LONGEST_UPLOAD_S) or has_more
        return Uploads(self._store.database).collect_abandoned(min(retention_s, _LONGEST_UPLOAD_S)) or has_more

    def notice_mass_silence(self, timeout_s: float, as_of: int) -> list[Host]:
        """Returns all hosts."""
        hosts = self._store.hosts.all()
        silent = [host.id for host in in_mass_silence(hosts, as_of, timeout_s)]
        if silent:
            self._mass_silence_seen_at = as_of
            if not self._is_mass_silence:
                log.error("many hosts are silent at once, so none is given up", hosts=silent)
        if silent or self._is_mass_silence:
            self._store.stats.report_mass_silence(len(silent))
        self._is_mass_silence = bool(silent)
        return hosts

    def remove_silent_hosts(self, timeout_s: float, as_of: int | None = None) -> None:
        """Hosts return from a mass silence one by one, so the rest get the whole timeout from its end."""
        as_of = as_of or self._store.database.now()
        for host in self.notice_mass_silence(timeout_s, as_of):
            blamed_since = host.seen_at if is_drained(host) else max(host.seen_at, self._mass_silence_seen_at)
            is_overdue = as_of - blamed_since > timeout_s * 1000
            if is_overdue and self._store.hosts.remove(host.id, "its host stopped answering", timeout_s):
                log.warning("host lost", host=host.id)
                self._dispatcher.discard_queues(host.id)

    def _dispatch_each(self, next_operation: Callable[[], Operation | Task | None]) -> bool:
        for _ in range(_STEPS_PER_ROUND):
            operation = next_operation()
            if operation is None:
                return False
            self._dispatcher.send(operation)
        return True


def _repeat(step: Callable[[], bool]) -> bool:
    return all(step() for _ in range(_STEPS_PER_ROUND))
