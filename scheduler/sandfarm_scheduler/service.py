"""The scheduler process."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog
from kombu.exceptions import KombuError
from redis import OutOfMemoryError, RedisError

from sandfarm_core.dispatch import Dispatcher
from sandfarm_core.settings import Settings
from sandfarm_core.store import Store
from sandfarm_core.store.database import LEASE_S
from sandfarm_scheduler.demand import DemandPublisher
from sandfarm_scheduler.draining import Draining
from sandfarm_scheduler.silence import Watch
from sandfarm_scheduler.upkeep import Upkeep

log = structlog.get_logger()

_ROUND_S = 0.25
_SLOW_ROUND_S = 1.0


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, and then leave the lead to another scheduler."""
    scheduler, stopping = _Scheduler(settings), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    log.info("scheduler started")
    while not stopping.is_set():
        try:
            scheduler.run_while_connected(stopping)
        except (RedisError, KombuError) as error:
            log.warning("Redis is unreachable", error=str(error))
            stopping.wait(1)
    with suppress(RedisError):
        scheduler.upkeep.resign()


class _Scheduler:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store = store = Store(settings)
        dispatcher = Dispatcher(settings)
        self.upkeep = Upkeep(store, dispatcher)
        self._draining = Draining(store, dispatcher, settings.queue_timeout_s)
        self._demand = DemandPublisher(store, settings.cloudwatch_namespace)
        self._watch = Watch()

    def run_while_connected(self, stopping: threading.Event) -> None:
        """A busy queue makes many rounds a second. Only admission is part of them all."""
        self._watch.break_off()
        intervals_s = {self._keep_time: _ROUND_S, self._recover_and_tidy: _SLOW_ROUND_S}
        due_at = dict.fromkeys(intervals_s, 0.0)
        with self._store.database.redis.pubsub(ignore_subscribe_messages=True) as room:
            room.subscribe(self._store.database.room_channel)
            while not stopping.is_set():
                is_behind = False
                if self.upkeep.lead():
                    for duties, interval_s in intervals_s.items():
                        if (began_at := time.monotonic()) >= due_at[duties]:
                            has_more = duties()
                            due_at[duties] = began_at + (0 if has_more else interval_s)
                            is_behind |= has_more
                    is_behind |= self.upkeep.admit_queued()
                else:  # so that it can take over without waiting out the timeouts again
                    self._watch.begin_round(self._store.database.now())
                wait_s = 0 if is_behind else _ROUND_S
                for _ in range(1000):  # One round answers all the announcements that have piled up.
                    if not room.get_message(timeout=wait_s):
                        break
                    wait_s = 0

    def _keep_time(self) -> bool:
        """What users time to the second. Like every duty, it returns whether it left work undone."""
        upkeep = self.upkeep
        return _do_each(self._draining.advance, upkeep.expire_overdue, upkeep.rest_idle, upkeep.fail_late_tasks)

    def _recover_and_tidy(self) -> bool:
        self._watch.begin_round(self._store.database.now())
        return _do_each(
            self._judge_hosts,
            lambda: self._watch.has_lasted(LEASE_S) and self.upkeep.retry_lost_tasks(self._watch.now),
            self._demand.publish_if_due,
            self._store.stats.sample_if_due,
            self.upkeep.redispatch_stalled,
            lambda: self.upkeep.forget_ended(self._settings.retention_s),
        )

    def _judge_hosts(self) -> None:
        """Hosts, like tasks, are blamed only for silence during which Redis could have heard them."""
        watch, timeout_s = self._watch, self._settings.host_timeout_s
        if watch.has_lasted(timeout_s):
            self.upkeep.remove_silent_hosts(timeout_s, watch.now)
        elif watch.has_lasted(LEASE_S):
            self.upkeep.notice_mass_silence(timeout_s, watch.now)


def _do_each(*duties: Callable[[], bool | None]) -> bool:
    """One that a full Redis refuses must not stop the rest, for those are what frees its memory."""
    has_more = False
    for duty in duties:
        with suppress(OutOfMemoryError):
            has_more |= bool(duty())
    return has_more
