"""What grows with the fleet: 1,000 simulated hosts with 100,000 running sandboxes, against a tenth of each.

The store, the scheduler's process and the API's are real. A trial's value is the CPU time of all three.
"""

import argparse
import itertools
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from bench.figures import Figure, Result, Series, Target, Unit
from bench.meters import cpu_seconds, resident_mib, with_descendants
from bench.services import start_api, start_redis, start_scheduler
from bench.simulated_hosts import SHAPE, TEMPLATE, SimulatedHosts, offers
from bench.sizing import A_DAY, LIFE_S, LOADS
from bench.tables import markdown_table
from bench.trials import InvalidTrial, require_output, take_turns
from sandfarm_core.placement.placement import Idempotency, Placement, SandboxOrder
from sandfarm_core.records import Sandbox, new_id
from sandfarm_core.sandboxes.metrics import Sample, Usage, UsageWriter
from sandfarm_core.states import EndReason
from sandfarm_core.store import Store
from sandfarm_core.tenants.keys import DEFAULT_PROJECT

FEW, MANY, PER_HOST = 100, 1000, 100
_ROUNDS, _PER_TRIAL, _REQUESTS = 5, 100, 5
_HEARTBEATS_EVERY_S = 4  # Real hosts send more, but these are enough to be given work.
_PATIENCE_S, _SAMPLE_S = 120, 5
_FLAT, _LINEAR = Target(2), Target(1.5 * MANY / FEW)
_RUNNING, _ENDED, _SAMPLES = "A running sandbox", "An ended sandbox", "The usage samples of five minutes"
_ORDER = SandboxOrder(project=DEFAULT_PROJECT, template=TEMPLATE, shape=SHAPE, lifetime_s=86400)
_USAGE = Usage(
    cpus=1,
    cpu_percent=1.5,
    memory_total_bytes=512 << 20,
    memory_used_bytes=50 << 20,
    memory_cache_bytes=20 << 20,
    disk_total_bytes=2 << 30,
    disk_used_bytes=10 << 20,
)


class _Fleet:
    """Its hosts are four fifths full, and stay so."""

    def __init__(self, stack: ExitStack, hosts: int) -> None:
        self._settings = start_redis(stack)
        self._store = Store(self._settings)
        self._redis, self._placement = self._store.database.redis, Placement(self._store)
        self._offers = offers(hosts, 2 * PER_HOST, PER_HOST * 5 // 4 * SHAPE.memory_mib, max_cold_starts=8)
        self._hosts, self._heard_at = SimulatedHosts(self._store, self._offers), time.monotonic()
        self._running: deque[Sandbox] = deque()
        self._turns = itertools.cycle(self._offers)
        self._pids = [self._redis.info()["process_id"]]
        self.bytes = {_RUNNING: self._bytes_each(hosts * PER_HOST, self._create)}

    def start_roles(self, stack: ExitStack) -> None:
        api = start_api(stack, self._settings)
        self._http = stack.enter_context(api.client())
        self._pids += [start_scheduler(stack, self._settings), *with_descendants(api.pid)]
        self._await(lambda: self._store.stats.overview(None).has_scheduler)

    def cpu_s(self, trial: Callable[["_Fleet"], int]) -> float:
        """For each of the things that the trial says it has done."""
        self._keep_hosts_fresh()
        before = sum(map(cpu_seconds, self._pids))
        count = trial(self)
        return (sum(map(cpu_seconds, self._pids)) - before) / count

    def heartbeats(self) -> int:
        for offer in itertools.islice(self._turns, _PER_TRIAL):
            self._store.hosts.heartbeat(offer, [])
            self._store.sandboxes.ids_on_host(offer.id)
        return _PER_TRIAL

    def samples(self) -> int:
        """Five minutes of as many sandboxes as a host has."""
        ids, writer = {new_id("sb") for _ in range(PER_HOST)}, UsageWriter(self._store.database, _SAMPLE_S)
        for _ in range(LIFE_S // _SAMPLE_S):
            writer.write({each: [Sample(round(time.time() * 1000), _USAGE)] for each in ids}, ids)
        writer.write({}, set())
        return PER_HOST

    def lives(self) -> int:
        for _ in range(_PER_TRIAL):
            self._replace_oldest()
        return _PER_TRIAL

    def rest(self) -> int:
        time.sleep(3)
        return 3

    def expiries(self) -> int:
        """The scheduler ends lifetimes, and new sandboxes take the room."""
        ids = [self._running.popleft().id for _ in range(_PER_TRIAL)]
        self._redis.zadd("sf:deadlines", dict.fromkeys(ids, 0), xx=True)
        self._await(lambda: not self._redis.zcount("sf:deadlines", 0, 0))
        self._await(lambda: all(each and each.end_reason for each in self._store.sandboxes.get_many(ids)))
        for sandbox in filter(None, self._store.sandboxes.get_many(ids)):
            self._hosts.perform(self._store.operations.get(DEFAULT_PROJECT, sandbox.operation_id))
            self._create()
        return _PER_TRIAL

    def retention(self) -> int:
        """The scheduler forgets three records for each sandbox."""
        members = self._redis.zrange("sf:ended", 0, 3 * _PER_TRIAL - 1)
        self._redis.zadd("sf:ended", dict.fromkeys(members, 0))
        self._await(lambda: not self._redis.zcount("sf:ended", 0, 0))
        return _PER_TRIAL

    def requests(self, path: str) -> int:
        for _ in range(_REQUESTS):
            self._http.get(path).raise_for_status()
        return _REQUESTS

    def conclude(self) -> None:
        counts = self._http.get("/v1/stats?scope=fleet").json()["sandboxes"]
        require_output(counts["running"], len(self._offers) * PER_HOST)
        if max(self._hosts.fullest.values()) > 1:
            raise InvalidTrial("a host was overfilled")
        self.bytes[_ENDED] = self._bytes_each(_PER_TRIAL * 50, self._replace_oldest)
        self.bytes[_SAMPLES] = self._bytes_each(10, self.samples) / PER_HOST
        self.mib = {"Redis": self._used_bytes() / (1 << 20), "The scheduler": resident_mib(self._pids[1])}

    def _create(self) -> None:
        once = Idempotency(new_id("key") + new_id("")[:9], new_id("") * 2)  # as every client sends
        operation = self._placement.submit(_ORDER, 300, once).operation
        if not operation.host:  # A trial has taken so long that the hosts count as silent.
            self._hosts.heartbeat()
            read = partial(self._store.operations.get, operation.project, operation.id)
            self._await(lambda: self._placement.admit_next() or read().host)
            operation = read()
        self._running.append(self._hosts.perform(operation))

    def _replace_oldest(self) -> None:
        oldest = self._running.popleft()
        self._hosts.perform(self._store.sandboxes.stop(oldest.project, oldest.id, EndReason.DELETED, "done").operation)
        self._create()

    def _keep_hosts_fresh(self) -> None:
        if time.monotonic() > self._heard_at + _HEARTBEATS_EVERY_S:
            self._hosts.heartbeat()
            self._heard_at = time.monotonic()

    def _used_bytes(self) -> int:
        """Without the log of events, which stops growing."""
        events = self._redis.memory_usage(f"sf:project:{DEFAULT_PROJECT}:events", samples=0) or 0
        return int(self._redis.info("memory")["used_memory"] - events)

    def _bytes_each(self, count: int, step: Callable[[], object]) -> float:
        before = self._used_bytes()
        for _ in range(count):
            self._keep_hosts_fresh()
            step()
        return (self._used_bytes() - before) / count

    @staticmethod
    def _await(condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            if time.monotonic() > deadline:
                raise InvalidTrial("the scheduler did not do its part")
            time.sleep(0.1)


def _get(path: str) -> Callable[[_Fleet], int]:
    return partial(_Fleet.requests, path=path)


_TRIALS: dict[str, tuple[Callable[[_Fleet], int], Target]] = {
    "A heartbeat, and the list of its host's sandboxes": (_Fleet.heartbeats, _FLAT),
    "A sandbox's usage samples of five minutes": (_Fleet.samples, _FLAT),
    "Placing, starting and deleting a sandbox": (_Fleet.lives, _FLAT),
    "The same when the scheduler ends it": (_Fleet.expiries, _FLAT),
    "Forgetting a sandbox and its operations": (_Fleet.retention, _LINEAR),
    "A second of the scheduler at rest": (_Fleet.rest, _LINEAR),
    "`GET /v1/sandboxes`": (_get("/v1/sandboxes"), _FLAT),
    "`GET /v1/operations`": (_get("/v1/operations"), _FLAT),
    "`GET /v1/stats` of a project": (_get("/v1/stats?scope=project"), _FLAT),
    "`GET /v1/stats` of the fleet": (_get("/v1/stats?scope=fleet"), _LINEAR),
    "`GET /v1/hosts`": (_get("/v1/hosts"), _LINEAR),
    "`GET /metrics`": (_get("/metrics"), _LINEAR),
}


def run(options: argparse.Namespace) -> Result:
    figures = []
    with ExitStack() as stack:
        fleets = [_Fleet(stack, hosts) for hosts in (MANY, FEW)]
        for fleet in fleets:
            fleet.start_roles(stack)
        for name, (trial, target) in _TRIALS.items():
            many, few = take_turns([partial(fleet.cpu_s, trial) for fleet in fleets], options.trials or _ROUNDS)
            figures.append(Figure(Series(name, Unit.SECONDS, many), Series(f"{FEW} hosts", Unit.SECONDS, few), target))
        for fleet in fleets:
            fleet.conclude()
    rows = [[name, *(f"{fleet.bytes[name] / 1000:.1f} kB" for fleet in fleets)] for name in fleets[0].bytes]
    rows += [[name, *(f"{fleet.mib[name]:.0f} MiB" for fleet in fleets)] for name in fleets[0].mib]
    memory = markdown_table(("Memory", f"{MANY:,} hosts", f"{FEW} hosts"), rows)
    sizes, peak = fleets[0].bytes, LOADS["Peak"]
    needs = {
        "A day's ended sandboxes": A_DAY * sizes[_ENDED],
        "The running ones, at the peak": peak.running * sizes[_RUNNING],
        "An hour's usage samples, at the peak": peak.creates * 3600 * sizes[_SAMPLES],
    }
    rows = [[name, f"{size / 1e9:.1f} GB"] for name, size in (needs | {"In all": sum(needs.values())}).items()]
    return Result(figures, f"""{memory}\n\n{markdown_table(("Ten million a day", "Redis's memory"), rows)}""")
