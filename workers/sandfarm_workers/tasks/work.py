"""Claims tasks, runs them, and settles each attempt."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from sandfarm_core import tracing
from sandfarm_core.errors import HostError, cause_of
from sandfarm_core.records import Task
from sandfarm_core.redis.database import OUTAGES
from sandfarm_core.states import TaskKind
from sandfarm_core.storage.objects import ObjectStore, StoreUnreachable
from sandfarm_core.store import Store
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.host.leases import Leases, Superseded
from sandfarm_workers.host.takeovers import Takeovers
from sandfarm_workers.sandboxes.tenancy import Placement, Tenancy
from sandfarm_workers.tasks.attempt import Attempt, Outcome
from sandfarm_workers.volumes.images import Draft, HostVolumes

log = structlog.get_logger()

_OUTAGE_PAUSE_S = 2


@dataclass(eq=False)
class BatchWork:
    _run_by_kind: dict[TaskKind, Callable[[Attempt], Outcome]]
    _host_id: str
    _store: Store
    _tenancy: Tenancy
    _leases: Leases
    _cache: Cache
    _objects: ObjectStore
    _volumes: HostVolumes
    _takeovers: Takeovers

    def __post_init__(self) -> None:
        self._stopping = threading.Event()
        self._turns = threading.Condition()
        self._attempted: set[Placement] = set()
        self._cut_short: dict[Placement, str | None] = {}  # and by what fault of this host

    def perform(self, task_id: str) -> None:
        """If this raises, the lease lapses and the scheduler queues the task again."""
        with self._leases.hold(task_id):
            if task := self._store.tasks.claim(task_id, self._host_id):
                with (
                    tracing.working_on(task, self._store.tasks.get_many),
                    self._alone_at(task),
                    self._volumes.drafting(task) as draft,
                ):
                    self._attempt(task, draft)

    def hand_back(self) -> None:
        """Cut the running tasks short, so that other hosts can take them at once."""
        self._stopping.set()
        running = set(self._leases.held())
        for tenant_id, epoch in self._tenancy.machines():
            if tenant_id in running:
                try:
                    self._tenancy.remove(tenant_id, epoch)
                except (HostError, OSError):  # One that will not go must not keep the others running.
                    log.exception("a machine could not be removed", task_id=tenant_id)

    def cut_short(self, placement: Placement, fault: str | None = None) -> bool:
        """End an attempt, whatever it makes of its machine's end. Only a `fault` counts. False if there is none."""
        with self._turns:
            if placement not in self._attempted:
                return False
            self._cut_short[placement] = fault
        self._tenancy.remove(*placement)
        return True

    @contextmanager
    def _alone_at(self, task: Task) -> Iterator[None]:
        """A failover can undo a claim, so a second attempt may come with the epoch, and the machine, of the first."""
        with self._turns:
            self._turns.wait_for(lambda: (task.id, task.epoch) not in self._attempted)
            self._attempted.add((task.id, task.epoch))
        try:
            yield
        finally:
            with self._turns:
                self._attempted.remove((task.id, task.epoch))
                self._cut_short.pop((task.id, task.epoch), None)
                self._turns.notify_all()

    def _attempt(self, task: Task, draft: Draft) -> None:
        placement = task.id, task.epoch

        def is_stopping() -> bool:
            return self._stopping.is_set() or placement in self._cut_short

        # Work that has been done is kept. A project over its quota gets no more placed.
        objects = self._store.ledger.charging(self._objects, task.project, may_refuse=False)
        attempt = Attempt(task, self._store, objects, self._cache, self._tenancy, is_stopping, self._volumes, draft)
        try:
            self._tenancy.remove_earlier(task)
            self._takeovers.outwait_earlier_hosts(task)
            outcome = self._run_by_kind[task.kind](attempt)
            if placement in self._cut_short:
                raise Superseded
        except Exception as error:
            cause = f"its host failed: {self._cut_short.get(placement) or cause_of(error)}"
            if is_outage := isinstance(error, (*OUTAGES, StoreUnreachable)):
                log.warning("an attempt met an outage, and will be repeated", error=str(error))
                self._stopping.wait(_OUTAGE_PAUSE_S)  # Its room stays taken, so the queue does not race round.
            is_excused = is_outage or self._stopping.is_set() or self._cut_short.get(placement, "") is None
            if self._store.tasks.retry(task, cause, is_handed_back=is_excused) and not is_excused:
                log.exception("an attempt failed")
        else:
            if self._stopping.is_set():  # Its network was cut just before its end, which may be why it ended as it did.
                self._store.tasks.retry(task, "its worker stopped", is_handed_back=True)
            else:
                ending = (outcome.result, outcome.failure, outcome.verdicts, outcome.contents)
                draft.settle(is_recorded=self._store.tasks.finish(task, *ending))
