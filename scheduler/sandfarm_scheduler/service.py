"""The scheduler process."""

import math
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog
from redis import RedisError

from sandfarm_core.operations.dispatch import Dispatcher
from sandfarm_core.redis.connections import trouble_with
from sandfarm_core.redis.database import LEASE_S
from sandfarm_core.settings import Settings
from sandfarm_core.store import Store
from sandfarm_core.upkeep.leadership import Agenda
from sandfarm_scheduler.demand import DemandPublisher
from sandfarm_scheduler.draining import Draining
from sandfarm_scheduler.duties import Duties
from sandfarm_scheduler.silence import Watch
from sandfarm_scheduler.upkeep import Upkeep

log = structlog.get_logger()

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 1.0  # between two rounds
_TIDY_EVERY_S = 5


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, and then leave the lead to another scheduler."""
    scheduler, stopping = _Scheduler(settings), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    log.info("scheduler started")
    while not stopping.is_set():
        try:
            scheduler.run_while_connected(stopping)
        except RedisError as error:
            log.warning(trouble_with(error), error=str(error))
            stopping.wait(1)
    with suppress(RedisError):
        scheduler.upkeep.resign()


class _Scheduler:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._has_started = False
        self._store = store = Store(settings)
        dispatcher = Dispatcher(settings)
        self.upkeep = Upkeep(store, dispatcher)
        self._draining = Draining(store, dispatcher, settings.queue_timeout_s)
        self._demand = DemandPublisher(store, settings.cloudwatch_namespace)
        self._duties = Duties(store.stats)
        self._watch = Watch()
        self._watch_at = self._tidy_at = 0.0

    def run_while_connected(self, stopping: threading.Event) -> None:
        """Between two rounds, it only admits work when room is announced."""
        self._watch.break_off()
        if not self._has_started:  # A policy that comes later is a duty's failure, and stops nothing.
            self._store.database.require_no_eviction()
            self._has_started = True
        with self._store.database.redis.pubsub(ignore_subscribe_messages=True) as room:
            room.subscribe(self._store.database.room_channel)
            round_at, may_admit = 0.0, False
            while not stopping.is_set():
                if (began_at := time.monotonic()) >= round_at:
                    agenda = self.upkeep.survey()
                    self._watch.begin_round(agenda.now)  # Also in waiting, so as not to wait out the timeouts again.
                    round_at = began_at + (self._do_round(agenda, began_at) if agenda.is_leader else _LONGEST_PAUSE_S)
                    may_admit |= agenda.has_queues
                may_admit = may_admit and agenda.is_leader and self._admit()
                wait_s = 0 if may_admit else min(_SHORTEST_PAUSE_S, max(0, round_at - time.monotonic()))
                for _ in range(1000):  # One admission answers all the announcements that have piled up.
                    if not room.get_message(timeout=wait_s):
                        break
                    wait_s, may_admit = 0, True

    def _admit(self) -> bool:
        """Someone is waiting for each sandbox, so those go before tasks."""
        do, upkeep = self._duties.do, self.upkeep
        return do(admit_sandboxes=upkeep.admit_sandboxes) or do(admit_tasks=upkeep.admit_tasks)

    def _do_round(self, agenda: Agenda, began_at: float) -> float:
        """Does what is due, and returns how soon the next round should begin."""
        upkeep, settings = self.upkeep, self._settings

        def wait_s(key: str, delay_s: float = 0) -> float:
            return (agenda.first.get(key, math.inf) - agenda.now) / 1000 + delay_s

        timed: dict[str, tuple[float, Callable[[], bool | None]]] = {
            "drain": (0 if agenda.has_drains else math.inf, self._draining.advance),
            "expire": (wait_s("deadlines"), upkeep.expire_overdue),
            "rest_idle": (wait_s("idle"), upkeep.rest_idle),
            "fail_late_tasks": (wait_s("task-deadlines"), upkeep.fail_late_tasks),
            "checkpoint": (wait_s("checkpoints"), upkeep.take_checkpoints),
            "redispatch": (wait_s("due"), upkeep.redispatch_stalled),
            "forget": (
                wait_s("ended", settings.retention_s),
                lambda: upkeep.forget_records(settings.retention_s, settings.evaluation_retention_s),
            ),
        }
        has_more = self._duties.do(**{name: duty for name, (in_s, duty) in timed.items() if in_s <= 0})
        if began_at >= self._watch_at:
            is_behind = self._look_around(has_lost_tasks=wait_s("tasks-due") <= 0)
            self._watch_at, has_more = began_at + (0 if is_behind else _LONGEST_PAUSE_S), has_more or is_behind
        if began_at >= self._tidy_at:
            self._tidy_at = began_at + (0 if self._tidy() else _TIDY_EVERY_S)
        if has_more:
            return 0
        soonest_s = 0 if agenda.has_queues else min(in_s for in_s, _ in timed.values())
        return min(max(soonest_s, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)

    def _look_around(self, *, has_lost_tasks: bool) -> bool:
        """Like every duty, it returns whether it left work undone."""
        watch = self._watch
        may_retry = has_lost_tasks and watch.has_lasted(LEASE_S)
        return self._duties.do(
            judge_hosts=self._judge_hosts,  # first, since a mass silence excuses lost tasks
            retry_lost_tasks=lambda: may_retry and self.upkeep.retry_lost_tasks(watch.now),
            publish_demand=self._demand.publish_if_due,
            sample=self._store.stats.sample_if_due,
            count_saves=self._store.host_kinds.count_if_due,
        )

    def _tidy(self) -> bool:
        settings = self._settings
        return self._duties.do(
            forget_objects=lambda: self.upkeep.forget_objects(settings.retention_s, settings.evaluation_retention_s),
            check_redis=self._store.database.require_no_eviction,
        )

    def _judge_hosts(self) -> None:
        """Hosts, like tasks, are blamed only for silence during which Redis could have heard them."""
        watch, timeout_s = self._watch, self._settings.host_timeout_s
        if watch.has_lasted(timeout_s):
            self.upkeep.remove_silent_hosts(timeout_s, watch.now)
        elif watch.has_lasted(LEASE_S):
            self.upkeep.notice_mass_silence(timeout_s, watch.now)
