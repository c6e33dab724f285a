"""Stops this host's machines once it cannot tell that they are still its own, so that nothing runs in two places.

Silence from Redis may mean that Redis is down, or that this host is cut off and the farm is handing its work to others.
The object store tells the two apart, by `host/takeovers.py`. Without either, sandboxes are frozen until Redis answers.
Tasks are ended, since the wait would count against their time limits.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import structlog

from sandfarm_core.errors import HostError
from sandfarm_core.redis.database import LEASE_S
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.host.takeovers import Takeovers
from sandfarm_workers.sandboxes.tenancy import Placement, Tenancy

log = structlog.get_logger()

ENFORCE_EVERY_S = 0.25
ASK_EVERY_S = 1.0
_IN_DOUBT_AFTER_S = 2.5


@dataclass(eq=False)
class Fence:
    """Each chore has a thread of its own, since a question may hang. Times are those at which one was put."""

    _takeovers: Takeovers
    _tenancy: Tenancy
    _reconcile: Callable[[], None]  # removes the machines that Redis has not placed here
    _hand_back: Callable[[Placement], object]  # ends a task's attempt, if the placement is one

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._asked_redis_at = -math.inf
        self._asked_store_at = time.monotonic()  # A new worker gets the usual time for its first answer.

    def is_closed(self) -> bool:
        return time.monotonic() - max(self._asked_redis_at, self._asked_store_at) > self._takeovers.trust_s

    def note_heartbeat(self, sent_at: float) -> None:
        """Nothing is taken from a host whose heartbeats follow each other closely."""
        with self._lock:
            if time.monotonic() - self._asked_redis_at < LEASE_S / 2:
                self._asked_redis_at = max(self._asked_redis_at, sent_at)

    def ask_redis(self) -> None:
        if (asked_at := time.monotonic()) - self._asked_redis_at > _IN_DOUBT_AFTER_S:
            self._reconcile()
            with self._lock:
                self._asked_redis_at = max(self._asked_redis_at, asked_at)

    def ask_store(self) -> None:
        """Once the fence has closed, a notice may have come and gone, so only Redis opens it."""
        if (asked_at := time.monotonic()) - self._asked_redis_at <= _IN_DOUBT_AFTER_S or self.is_closed():
            return
        latest = self._takeovers.latest_epochs() if self._tenancy.machines() else {}
        for tenant_id, epoch in self._tenancy.machines():
            if epoch < latest.get(tenant_id, 0):
                log.warning("removing a machine whose work another host is taking over", id=tenant_id)
                self._hand_back((tenant_id, epoch))
                self._tenancy.remove(tenant_id, epoch)
        if not self.is_closed():
            self._asked_store_at = asked_at

    def enforce(self) -> None:
        """`DiskGuard` lets held sandboxes go on."""
        if not self.is_closed():
            return
        machines = self._tenancy.machines()
        running = {placement: machine for placement, machine in machines.items() if not machine.is_held}
        # All at once, since a microVM that waits for the store is slow to answer.
        with ThreadPoolExecutor(max(1, len(running))) as threads:
            list(threads.map(self._hold, running.keys(), running.values()))
        for placement in machines:
            with suppress(HostError, OSError):
                self._hand_back(placement)

    def _hold(self, placement: Placement, machine: Machine) -> None:
        with suppress(HostError, OSError):  # It is ending.
            if self._tenancy.hold(machine):
                log.warning("stopped a machine, since neither Redis nor the object store answers", id=placement[0])
