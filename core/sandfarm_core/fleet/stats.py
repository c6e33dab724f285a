"""Counts of records, and their recent history. `counters.lua` keeps the counts, so every process reads the same.

SCOPE is `fleet` or `project:P`.

    stats:SCOPE:counts    hash  `NAME STATE` to a number. That of a final state only rises: retention leaves it alone.
                                So does that of `job outcome OUTCOME`, and an evaluation's.
    stats:SCOPE:window    hash  the creates that have succeeded since the last sample, by the bound of their duration
    stats:SCOPE:history   list  the latest samples, until an hour after the last
    stats:fleet:totals    hash  `FAMILY SUBJECT DETAIL` to a number that only rises
    stats:mass-silence    string  how many hosts the scheduler spares because they are silent together, for seconds
    stats:project:P:tally string  what has yet to be added to those hashes, for the project and for the fleet
    stats:unsettled       set   projects that have a tally
    stats:changed         set   projects whose counts have changed since their last sample
"""

import math
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from sandfarm_core.fleet.hosts import is_silent
from sandfarm_core.records import Host, Version
from sandfarm_core.redis.connections import CannotPersist
from sandfarm_core.redis.database import DURATION_BOUNDS_MS, HOST_FRESH_S, Database
from sandfarm_core.states import EvaluationOutcome, JobOutcome, OperationState, SandboxState, TaskKind

SAMPLE_S = 10
HISTORY_S = 3600
_PROJECTS_PER_SAMPLE = 500

Counts = dict[str, int]
Totals = dict[tuple[str, ...], int]


class Capacity(Struct, frozen=True, kw_only=True):
    """The sizes are those of the hosts that can be given work."""

    hosts: int
    silent_hosts: int
    draining_hosts: int  # or drained
    barred_hosts: int  # cordoned, low on disk, or with a worker that is stopping
    cpus: int
    reserved_cpus: int
    memory_mib: int
    reserved_memory_mib: int
    warm_machines: int


class Sample(Struct, frozen=True, kw_only=True):
    version: Version = 1
    sampled_at: int
    running_sandboxes: int
    queued_sandboxes: int
    running_tasks: int
    queued_tasks: int
    creates: int  # that have succeeded since the sample before
    create_p50_ms: float | None
    create_p95_ms: float | None
    cpu_percent: float | None = None
    memory_percent: float | None = None


class Overview(Struct, frozen=True, kw_only=True):
    project: str | None  # None is the whole fleet
    read_at: int
    counts: dict[str, Counts]  # by the NAME of a field in Redis, then by its STATE
    has_scheduler: bool
    hosts: list[Host]  # only for the fleet
    history: list[Sample]

    @property
    def capacity(self) -> Capacity | None:
        if self.project is not None:
            return None
        fresh = [host for host in self.hosts if not is_silent(host, self.read_at)]
        ready = [host for host in fresh if host.takes_work]
        return Capacity(
            hosts=len(ready),
            draining_hosts=sum(host.is_draining for host in fresh),
            barred_hosts=sum(not (host.takes_work or host.is_draining) for host in fresh),
            silent_hosts=len(self.hosts) - len(fresh),
            cpus=sum(host.cpu_capacity for host in ready),
            reserved_cpus=sum(host.reserved_cpus for host in ready),
            memory_mib=sum(host.memory_capacity_mib for host in ready),
            reserved_memory_mib=sum(host.reserved_memory_mib for host in ready),
            warm_machines=sum(host.warm_machines for host in ready),
        )


class Stats:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis
        self._actions = database.actions(__package__, "stats_actions.lua")
        self._next_sample_at = 0.0

    def overview(self, project: str | None, history_s: float = 0) -> Overview:
        """Its cost does not depend on how many records there are."""
        is_settled = self._settle(project)
        scope = _scope(project)
        reads = self._redis.pipeline().time().hgetall(f"{scope}:counts").exists("sf:scheduler-lease")
        reads.lrange(f"{scope}:history", -1 - math.ceil(history_s / SAMPLE_S), -1)
        if project is None:
            reads.hvals("sf:hosts")
        (seconds, microseconds), counts, has_scheduler, samples, *hosts = reads.execute()
        now = seconds * 1000 + microseconds // 1000
        if not is_settled:
            self._add_tallies(counts, project)
        history = [msgspec.json.decode(text, type=Sample) for text in samples] if history_s else []
        # The last one before the span says how things stood as it began.
        earlier = sum(sample.sampled_at < now - history_s * 1000 for sample in history)
        return Overview(
            project=project,
            read_at=now,
            counts=_by_name_and_state(counts),
            has_scheduler=bool(has_scheduler),
            hosts=[msgspec.json.decode(text, type=Host) for texts in hosts for text in texts],
            history=history[max(0, earlier - 1) :],
        )

    def _settle(self, project: str | None) -> bool:
        """False while Redis's disk is full."""
        try:
            while self._actions.run_repeatable("settle", bool, project=project):
                pass
        except CannotPersist:
            return False
        return True

    def _add_tallies(self, counts: dict[bytes, Any], project: str | None) -> None:
        projects = [project] if project else map(bytes.decode, self._redis.smembers("sf:stats:unsettled"))
        for tally in filter(None, self._redis.mget([f"{_scope(each)}:tally" for each in projects])):
            for name, step in msgspec.json.decode(tally, type=dict[str, int]).items():
                if name.startswith("counts "):
                    field = name.removeprefix("counts ").encode()
                    counts[field] = int(counts.get(field, 0)) + step

    def totals(self) -> Totals:
        self._settle(None)
        fields = self._redis.hgetall("sf:stats:fleet:totals")
        return {tuple(field.decode().split(" ")): int(number) for field, number in fields.items()}

    def add_totals(self, increases: Totals) -> None:
        writes = self._redis.pipeline()
        for field, number in increases.items():
            writes.hincrby("sf:stats:fleet:totals", " ".join(field), number)
        writes.execute()

    def report_mass_silence(self, hosts: int) -> None:
        self._redis.set("sf:stats:mass-silence", hosts, ex=HOST_FRESH_S)

    def hosts_in_mass_silence(self) -> int:
        return int(self._redis.get("sf:stats:mass-silence") or 0)

    def sample_if_due(self) -> None:
        if time.monotonic() >= self._next_sample_at:
            self._next_sample_at = time.monotonic() + SAMPLE_S
            self.sample()

    def sample(self) -> None:
        """Add to the history of the fleet, and to that of each project in which something has changed."""
        fleet, reads = self.overview(None), self._redis.pipeline()
        changed = self._redis.spop("sf:stats:changed", _PROJECTS_PER_SAMPLE)
        scopes = [_scope(None), *(_scope(project.decode()) for project in changed)]
        for scope in scopes:
            reads.hgetall(f"{scope}:counts").hgetall(f"{scope}:window").delete(f"{scope}:window")
        replies, writes = reads.execute(), self._redis.pipeline(transaction=False)
        for scope, counts, window in zip(scopes, replies[0::3], replies[1::3], strict=True):
            capacity = fleet.capacity if scope == scopes[0] else None
            sample = _sample(fleet.read_at, _by_name_and_state(counts), window, capacity)
            history = f"{scope}:history"
            writes.rpush(history, msgspec.json.encode(sample))
            writes.ltrim(history, -1 - HISTORY_S // SAMPLE_S, -1).expire(history, HISTORY_S)
        writes.execute()


def quantile_ms(buckets: Mapping[float, int], share: float) -> float | None:
    """Estimate from the number of durations in each bucket, by its upper bound, as Prometheus does."""
    rank, lower = share * sum(buckets.values()), 0
    if not rank:
        return None
    for upper in DURATION_BOUNDS_MS:
        inside = buckets.get(upper, 0)
        if rank <= inside:
            return round(lower + (upper - lower) * rank / inside, 1)
        rank, lower = rank - inside, upper
    return lower


def _scope(project: str | None) -> str:
    return "sf:stats:fleet" if project is None else f"sf:stats:project:{project}"


def _by_name_and_state(fields: Mapping[bytes, bytes]) -> dict[str, Counts]:
    states: dict[str, Any] = {
        "sandbox": SandboxState,
        **dict.fromkeys(("operation", "evaluation", *TaskKind), OperationState),
        "job outcome": JobOutcome,
        "evaluation outcome": EvaluationOutcome,
    }
    return {
        str(name): {state.value: int(fields.get(f"{name} {state}".encode(), 0)) for state in states[name]}
        for name in states
    }


def _sample(now: int, counts: dict[str, Counts], window: Mapping[bytes, bytes], capacity: Capacity | None) -> Sample:
    buckets = {float(bound): int(number) for bound, number in window.items()}
    return Sample(
        sampled_at=now,
        running_sandboxes=counts["sandbox"]["running"],
        queued_sandboxes=counts["sandbox"]["queued"],
        running_tasks=sum(counts[kind]["running"] for kind in TaskKind),
        queued_tasks=sum(counts[kind]["queued"] for kind in TaskKind),
        creates=sum(buckets.values()),
        create_p50_ms=quantile_ms(buckets, 0.5),
        create_p95_ms=quantile_ms(buckets, 0.95),
        cpu_percent=_percent(capacity.reserved_cpus, capacity.cpus) if capacity else None,
        memory_percent=_percent(capacity.reserved_memory_mib, capacity.memory_mib) if capacity else None,
    )


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 1) if whole else None
