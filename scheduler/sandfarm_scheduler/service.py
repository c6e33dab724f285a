"""The scheduler process."""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog
from kombu.exceptions import KombuError
from redis import RedisError

from sandfarm_core.dispatch import Dispatcher
from sandfarm_core.settings import Settings
from sandfarm_core.store import Store
from sandfarm_core.store.database import LEASE_S
from sandfarm_scheduler.demand import DemandPublisher
from sandfarm_scheduler.draining import Draining
from sandfarm_scheduler.upkeep import LEADER_LEASE_S, Upkeep

log = structlog.get_logger()

_ROUND_S = 0.25


def serve(settings: Settings) -> None:
    store = Store(settings)
    dispatcher = Dispatcher(settings)
    upkeep = Upkeep(store, dispatcher)
    chores = [
        Draining(store, dispatcher, settings.queue_timeout_s).advance,
        DemandPublisher(store, settings.cloudwatch_namespace).publish_if_due,
        store.stats.sample_if_due,
    ]
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    log.info("scheduler started")
    while not stopping.is_set():
        try:
            _run_while_connected(settings, store, upkeep, chores, stopping)
        except (RedisError, KombuError) as error:
            log.warning("Redis is unreachable", error=str(error))
            stopping.wait(1)
    with suppress(RedisError):
        upkeep.resign()


def _run_while_connected(
    settings: Settings, store: Store, upkeep: Upkeep, chores: Sequence[Callable[[], object]], stopping: threading.Event
) -> None:
    with store.database.redis.pubsub(ignore_subscribe_messages=True) as room:
        room.subscribe(store.database.room_channel)
        watching_since = last_round = chores_due_at = time.monotonic()
        while not stopping.is_set():
            is_leader = upkeep.lead()
            now = time.monotonic()
            # A host is blamed only for silence during which Redis could have heard it.
            if now - last_round > LEADER_LEASE_S:
                watching_since = now
            last_round = now
            is_behind = False
            if is_leader:
                is_behind |= upkeep.expire_overdue()
                is_behind |= upkeep.fail_late_tasks()
                if now - watching_since > LEASE_S:
                    is_behind |= upkeep.retry_lost_tasks()
                is_behind |= upkeep.rest_idle()
                is_behind |= upkeep.admit_queued()
                is_behind |= upkeep.redispatch_stalled()
                is_behind |= upkeep.forget_ended(settings.retention_s)
                if now >= chores_due_at:  # A busy queue makes many rounds a second.
                    chores_due_at = now + _ROUND_S
                    for chore in chores:
                        chore()
                if now - watching_since > settings.host_timeout_s:
                    upkeep.remove_silent_hosts(settings.host_timeout_s)
            wait_s = 0 if is_behind else _ROUND_S
            for _ in range(1000):  # One round answers all the announcements that have piled up.
                if not room.get_message(timeout=wait_s):
                    break
                wait_s = 0
