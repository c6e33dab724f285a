"""What a sandbox costs Redis, from its create to its end, with 200 simulated hosts against 20."""

import argparse
import statistics
from collections import deque
from contextlib import ExitStack

from bench.figures import Figure, Result, Series, Unit
from bench.redis_work import work_during
from bench.services import start_redis
from bench.simulated_hosts import SHAPE, TEMPLATE, SimulatedHosts, offers
from bench.trials import InvalidTrial, take_turns
from sandfarm_core.placement.placement import Placement, SandboxOrder
from sandfarm_core.records import Sandbox
from sandfarm_core.states import EndReason
from sandfarm_core.store import Store

FEW, MANY = 20, 200
_ROUNDS, _PER_ROUND, _PER_HOST = 10, 200, 8
_WAITING = 40
_ORDER = SandboxOrder(project="bench", template=TEMPLATE, shape=SHAPE, lifetime_s=3600)


class _Fleet:
    """It stays as full as it began: each create follows a delete."""

    def __init__(self, stack: ExitStack, hosts: int, *, is_full: bool) -> None:
        self._store = Store(start_redis(stack))
        self._placement = Placement(self._store)
        self._hosts = SimulatedHosts(self._store, offers(hosts, 64, _PER_HOST * SHAPE.memory_mib, max_cold_starts=8))
        self._running: deque[Sandbox] = deque()
        self.commands: list[float] = []
        for number in range(hosts * _PER_HOST + _WAITING if is_full else hosts * _PER_HOST // 2):
            if number % _PER_ROUND == 0:
                self._hosts.heartbeat()
            self._create()

    def _create(self) -> None:
        operation = self._placement.submit(_ORDER, queue_timeout_s=3600).operation
        # The scheduler asks until nothing more fits.
        for placed in [operation] if operation.host else iter(self._placement.admit_next, None):
            self._running.append(self._hosts.perform(placed))

    def seconds_per_sandbox(self) -> float:
        self._hosts.heartbeat()
        running, work = len(self._running), work_during(self._store.database.redis, self._replace_some)
        if len(self._running) != running or max(self._hosts.fullest.values()) > 1:
            raise InvalidTrial("room was left unused, or a host was overfilled")
        self.commands.append(work.commands / _PER_ROUND)
        return work.cpu_s / _PER_ROUND

    def _replace_some(self) -> None:
        for _ in range(_PER_ROUND):
            change = self._store.sandboxes.stop("bench", self._running.popleft().id, EndReason.DELETED, "done")
            self._hosts.perform(change.operation)
            self._create()


def run(options: argparse.Namespace) -> Result:
    figures, details = [], []
    for name, is_full in {"half full": False, f"full, with {_WAITING} waiting": True}.items():
        with ExitStack() as stack:
            fleets = [_Fleet(stack, hosts, is_full=is_full) for hosts in (MANY, FEW)]
            many, few = take_turns([fleet.seconds_per_sandbox for fleet in fleets], options.trials or _ROUNDS)
        measured = Series(f"Redis's CPU for a sandbox, {MANY} hosts, {name}", Unit.SECONDS, many)
        figures.append(Figure(measured, Series(f"{FEW} hosts", Unit.SECONDS, few)))
        with_many, with_few = (statistics.median(fleet.commands) for fleet in fleets)
        details.append(f"{with_many:.0f} against {with_few:.0f} when {name}")
    return Result(figures, f"Commands for a sandbox, with those that scripts run: {'; '.join(details)}.")
