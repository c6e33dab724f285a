"""`/metrics`. Every number is the whole farm's and comes from Redis, so any process of any replica gives the same."""

import hmac
import itertools
from collections.abc import Iterable, Iterator

from flask import Response
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from sandfarm_api.farm import current_farm
from sandfarm_api.fleet.upgrade_routes import built_in_status
from sandfarm_api.http import inputs
from sandfarm_core.errors import RequestError
from sandfarm_core.fleet.stats import Overview, Totals
from sandfarm_core.redis.database import DURATION_BOUNDS_MS
from sandfarm_core.states import EndReason, HostState, OperationKind, OperationState, SandboxState, TaskKind
from sandfarm_core.store import Store

Series = tuple[dict[str, str], float]

_MIB = 1 << 20
_OPEN = [state for state in OperationState if not state.is_final]
_FINAL = [state for state in OperationState if state.is_final]


def serve_metrics() -> Response:
    farm = current_farm()
    if not farm.settings.metrics_token:
        raise RequestError("not_found", "metrics are off; set SANDFARM_METRICS_TOKEN")
    if not hmac.compare_digest((inputs.bearer_token() or "").encode(), farm.settings.metrics_token.encode()):
        raise RequestError("unauthorized", "send SANDFARM_METRICS_TOKEN as `Authorization: Bearer TOKEN`")
    return Response(exposition(farm.store), content_type="text/plain; version=0.0.4; charset=utf-8")


def exposition(store: Store) -> str:
    return generate_latest(_FarmCollector(store)).decode()


class _FarmCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterable[Metric]:
        fleet, totals = self._store.stats.overview(None), self._store.stats.totals()
        yield from (*_records(fleet, totals), _durations(totals), *_hosts(fleet))
        yield from (*_upgrades(self._store, fleet.read_at), *_services(self._store, fleet, totals))


def _records(fleet: Overview, totals: Totals) -> Iterator[Metric]:
    """Zeros are written too, since `increase` overlooks the step with which a series begins."""
    counts, work = fleet.counts, [*TaskKind, "evaluation"]
    live = [({"state": s.value}, counts["sandbox"][s]) for s in SandboxState if s is not SandboxState.ENDED]
    yield _family("sandboxes", "Sandboxes that have not ended.", live)
    ends = [({"reason": reason.value}, totals.get(("end", "sandbox", reason), 0)) for reason in EndReason]
    yield _family("sandboxes_ended_total", "Sandboxes that have ended.", ends)
    operations = [({"state": state.value}, counts["operation"][state]) for state in _OPEN]
    yield _family("operations", "Operations that have not ended.", operations)
    outcomes = [
        ({"kind": kind.value, "state": state.value}, totals.get(("outcome", kind, state), 0))
        for kind in OperationKind
        for state in _FINAL
    ]
    yield _family("operations_ended_total", "Operations that have ended.", outcomes)
    for name, verb, states in (("tasks", "have not", _OPEN), ("tasks_ended_total", "have", _FINAL)):
        tasks = [({"kind": kind, "state": state.value}, counts[kind][state]) for kind in work for state in states]
        yield _family(name, f"Jobs, builds, evaluations and their shards that {verb} ended.", tasks)
    went = [
        ({"kind": kind, "outcome": outcome}, number)
        for kind in ("job", "evaluation")
        for outcome, number in counts[f"{kind} outcome"].items()
    ]
    yield _family("outcomes_total", "Jobs and evaluations that have ended, by how the work went.", went)


def _durations(totals: Totals) -> Metric:
    description = "From the request to the end of an operation that succeeded."
    family = HistogramMetricFamily("sandfarm_operation_duration_seconds", description, labels=["kind"])
    limits = {str(ms): f"{ms / 1000:g}" for ms in DURATION_BOUNDS_MS} | {"inf": "+Inf"}
    for kind in OperationKind:
        counts = itertools.accumulate(totals.get(("took", kind, bound), 0) for bound in limits)
        buckets = list(zip(limits.values(), counts, strict=True))
        family.add_metric([kind.value], buckets, totals.get(("sum", kind, "ms"), 0) / 1000)
    return family


def _hosts(fleet: Overview) -> Iterator[Metric]:
    for name, description, attribute, unit in (
        ("host_cpus", "CPUs on offer, after overcommit.", "cpu_capacity", 1),
        ("host_reserved_cpus", "CPUs that sandboxes and tasks hold.", "reserved_cpus", 1),
        ("host_memory_bytes", "Memory on offer, after overcommit.", "memory_capacity_mib", _MIB),
        ("host_reserved_memory_bytes", "Memory that sandboxes and tasks hold.", "reserved_memory_mib", _MIB),
        ("host_warm_machines", "Machines in the warm pool.", "warm_machines", 1),
        ("host_cold_starts", "Sandboxes that are starting without a warm machine.", "cold_starts", 1),
    ):
        yield _family(name, description, [({"host": h.id}, getattr(h, attribute) * unit) for h in fleet.hosts])
    for state, description in ((HostState.CORDONED, "keeps failing"), (HostState.LOW_DISK, "is low on disk")):
        flags = [({"host": host.id}, int(host.state is state)) for host in fleet.hosts]
        yield _family(f"host_{state}", f"Whether it gets no work because it {description}.", flags)
    free = [({"host": h.id}, h.disk_free_mib * _MIB) for h in fleet.hosts if h.disk_free_mib is not None]
    yield _family("host_disk_free_bytes", "Free space on the disk of its state folder.", free)
    ages = [({"host": host.id}, (fleet.read_at - host.seen_at) / 1000) for host in fleet.hosts]
    yield _family("host_heartbeat_age_seconds", "Time since the last heartbeat.", ages)
    capacity = fleet.capacity
    assert capacity
    states = {"ready": capacity.hosts, "draining": capacity.draining_hosts, "silent": capacity.silent_hosts}
    hosts = [({"state": name}, number) for name, number in (states | {"barred": capacity.barred_hosts}).items()]
    yield _family("hosts", "Hosts, by whether they can be given work.", hosts)


def _upgrades(store: Store, now: int) -> Iterator[Metric]:
    kinds, built_in = store.host_kinds.all(), built_in_status(store)
    hosts = [({"host_kind": kind.id}, kind.hosts) for kind in kinds]
    yield _family("host_kind_hosts", "Hosts of a kind that send heartbeats, and are not draining.", hosts)
    saves = [({"host_kind": kind.id, "type": name}, number) for kind in kinds for name, number in kind.saves.items()]
    yield _family("host_kind_saves", "Saves whose memory only that kind of host can load.", saves)
    ages = [({"part": part["name"]}, (now - part["built_at"]) / 1000) for part in built_in["parts"]]
    yield _family("built_in_age_seconds", "Time since the kernel, the tools or a built-in template was built.", ages)
    for name, description, value in (
        ("updating", "Whether an update of what is built in is being built.", built_in["is_building"]),
        ("update_failed", "Whether the last one failed.", built_in["error"] is not None),
        ("hosts_behind", "Hosts that have not moved to the last one.", len(built_in["hosts_behind"])),
    ):
        yield _family(f"built_in_{name}", description, [({}, int(value))])


def _services(store: Store, fleet: Overview, totals: Totals) -> Iterator[Metric]:
    yield _family("scheduler_up", "Whether a scheduler is in charge.", [({}, int(fleet.has_scheduler))])
    failures = [({"duty": name[1], "error": name[2]}, n) for name, n in totals.items() if name[0] == "failure"]
    yield _family("scheduler_failures_total", "Rounds in which a duty of the scheduler failed.", failures)
    spared: list[Series] = [({}, store.stats.hosts_in_mass_silence())]
    yield _family("mass_silence_hosts", "Hosts that are not given up because so many are silent.", spared)
    replies = [({"code": f"{digit}xx"}, totals.get(("replies", "api", f"{digit}xx"), 0)) for digit in "2345"]
    yield _family("api_requests_total", "Requests to the API, by the class of their status.", replies)
    memory = store.database.redis.info("memory")
    yield _family("redis_memory_bytes", "Memory that Redis uses.", [({}, memory["used_memory"])])
    yield _family("redis_max_memory_bytes", "Its limit, or 0 for none.", [({}, memory.get("maxmemory", 0))])


def _family(name: str, description: str, series: Iterable[Series]) -> Metric:
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(f"sandfarm_{name}", description)
    for labels, value in series:
        family.add_sample(f"sandfarm_{name}", labels, value)
    return family
