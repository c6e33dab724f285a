"""The worker process."""

import os
import re
import resource
import secrets
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog
from msgspec.structs import replace
from redis import RedisError

from sandfarm_core.errors import HostError, SetupError
from sandfarm_core.network import surroundings
from sandfarm_core.operations.dispatch import STORING_DELETE
from sandfarm_core.redis.connections import trouble_with
from sandfarm_core.redis.database import outlasting_outages
from sandfarm_core.settings import Settings, split_address
from sandfarm_core.states import OperationKind, TaskKind
from sandfarm_core.storage.objects import open_object_store
from sandfarm_core.store import Store
from sandfarm_core.tokens import TicketChecker
from sandfarm_core.tracing import configure_tracing
from sandfarm_workers import consumer
from sandfarm_workers.evaluations.backlogs import Backlogs
from sandfarm_workers.evaluations.shard import run_shard
from sandfarm_workers.fleet.closing import Closing
from sandfarm_workers.fleet.failover import FailoverRepair
from sandfarm_workers.fleet.fence import ASK_EVERY_S, ENFORCE_EVERY_S, Fence
from sandfarm_workers.fleet.heartbeats import Heartbeats
from sandfarm_workers.fleet.offer import make_offer, refreshed
from sandfarm_workers.gateway.identity import certificate_hash
from sandfarm_workers.gateway.process import GatewayProcess
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.host.disk_room import DiskRoom
from sandfarm_workers.host.leases import Leases
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.host.takeovers import Takeovers
from sandfarm_workers.jobs.run import run_job
from sandfarm_workers.machines.backends import preflight
from sandfarm_workers.machines.backends.catalog import BACKENDS
from sandfarm_workers.network.egress import Egress
from sandfarm_workers.registries.mirrors import read_mirrors
from sandfarm_workers.sandboxes.disk_guard import WATCH_INTERVAL_S, DiskGuard
from sandfarm_workers.sandboxes.host import HostSandboxes
from sandfarm_workers.sandboxes.metrics import Sampler
from sandfarm_workers.sandboxes.operations import Claimer
from sandfarm_workers.sandboxes.saved_states import SavedStates
from sandfarm_workers.sandboxes.saving import Saver
from sandfarm_workers.sandboxes.storing_delete import StoringDelete
from sandfarm_workers.sandboxes.tenancy import Tenancy
from sandfarm_workers.sandboxes.transitions import HostTransitions
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.storage.chunk_store import ChunkStore
from sandfarm_workers.storage.upkeep import StoreUpkeep
from sandfarm_workers.tasks.attempt import Attempt, Outcome
from sandfarm_workers.tasks.work import BatchWork
from sandfarm_workers.templates.builds.run import run_build
from sandfarm_workers.templates.builtin.recipes import built_in_recipes
from sandfarm_workers.templates.updates import LOOK_EVERY_S, BuiltInUpdates, edition_at_start
from sandfarm_workers.templates.upkeep import TemplateUpkeep
from sandfarm_workers.volumes.images import HostVolumes

log = structlog.get_logger()

_CHORE_INTERVAL_S = 1.0
_UNHURRIED_INTERVAL_S = 2.0
_PRUNING_INTERVAL_S = 600


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. Sandboxes live on, for the next worker to adopt, or are suspended."""
    settings.require("redis_url", "object_store", "public_key", "secrets_key")
    surroundings.check_settings(settings)
    read_mirrors(settings)  # A bad one should stop the worker, not its first pull.
    configure_tracing("worker")
    preflight.require([preflight.root_check(), *preflight.kernel_checks(settings.backend)])
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, consumer.stop)
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    host = HostFolder(settings)
    with host.exclusive_use():
        try:
            _serve(settings, host)
        finally:
            if not host.existing_machines():
                host.clear()


def _serve(settings: Settings, host: HostFolder) -> None:
    closing = Closing(host.has_tenants, consumer.stop) if settings.suspend_on_stop else None
    store = Store(settings)
    if not host.has_tenants():  # Those must not be left without a fence while Redis is silent.
        with suppress(RedisError):  # It may come later, and is then checked.
            store.database.require_no_eviction()
    host_id = settings.host_id or _remembered_host_id(host)
    TicketChecker(settings.public_key, host_id)  # A bad key should stop the worker, not only its gateway.
    listener = _listen(settings)
    prepared = threading.Event()
    isolation = BACKENDS[settings.backend].isolation
    _repeating(lambda: store.hosts.report_starting(host_id, isolation), _CHORE_INTERVAL_S, prepared).start()
    objects, recipes = open_object_store(settings), built_in_recipes(settings.debian_mirror)
    chunks = ChunkStore(objects, Cache(host.cache), store, settings.secrets_key)
    artifacts = Artifacts(chunks, log.info, recipes.values())
    backend = BACKENDS[settings.backend](settings, host, artifacts, edition_at_start(store, host.edition))
    offer = make_offer(settings, host_id, backend, listener)
    egress = Egress(settings, host, store, backend.agent)
    tenancy, leases = Tenancy(settings, backend, egress, offer.memory_capacity_mib), Leases()
    tenancy.adopt(host.existing_machines())
    room = DiskRoom(host.machines, settings.disk_floor_mib)
    templates = TemplateUpkeep(settings, host, store, room, backend, tenancy.pool)
    updates = BuiltInUpdates(settings, host_id, host.edition, store, artifacts, backend, templates.announce_built_in)
    saved_states = SavedStates(chunks, host)
    volumes = HostVolumes(store, backend, saved_states, room)
    takeovers = Takeovers(host_id, store, objects, settings.time_scale)
    sandboxes = HostSandboxes(host_id, store, tenancy, saved_states, volumes, takeovers)
    saver = Saver(settings, store, backend, tenancy, saved_states, room, volumes)
    transitions = HostTransitions(settings, store, backend, tenancy, sandboxes, saver, room)
    runners: dict[TaskKind, Callable[[Attempt], Outcome]] = {
        TaskKind.JOB: run_job,
        TaskKind.SHARD: partial(run_shard, Backlogs()),
        TaskKind.BUILD: partial(run_build, settings, artifacts),
    }
    batch = BatchWork(runners, host_id, store, tenancy, leases, artifacts.cache, objects, volumes, takeovers)
    offer = replace(offer, gateway_certificate=certificate_hash(settings, host))
    gateway = GatewayProcess(listener, host, offer, settings.public_key)
    gateway.keep_running()

    leaving, stopping = threading.Event(), threading.Event()
    fence = Fence(takeovers, tenancy, sandboxes.reconcile, batch.cut_short)
    fencing = [_repeating(fence.enforce, ENFORCE_EVERY_S, stopping), _repeating(fence.ask_store, ASK_EVERY_S, stopping)]
    for chore in fencing:  # now, since the adopted sandboxes run, and this host may be cut off
        chore.start()
    store.database.wait_until_reachable()
    egress.start(list(tenancy.machines().values()))
    fencing.append(asking_redis := _repeating(fence.ask_redis, ASK_EVERY_S, stopping))
    asking_redis.start()
    templates.announce_built_in()
    if backend.host_facts:
        store.host_kinds.describe(backend.host_kind, backend.host_facts)

    heartbeats = Heartbeats(settings, lambda: refreshed(offer, host, backend, tenancy, room), leases, fence)
    claimer = Claimer(host_id, store, leases)
    repair = FailoverRepair(store, tenancy, claimer, objects)
    guard = DiskGuard(store, room, backend, tenancy, claimer, batch.cut_short, fence.is_closed)

    storing_delete = StoringDelete(tenancy, claimer, volumes, leaving)
    store_upkeep = StoreUpkeep(store, chunks, stopping)

    def look_after_host() -> None:
        gateway.keep_running()
        sandboxes.reconcile()
        tenancy.pool.review()

    def collect_garbage() -> None:
        artifacts.cache.discard_unused("problem-sets", for_s=3600)
        saver.discard_needless_copies()
        store_upkeep.collect_garbage()

    pace = max(1.0, settings.time_scale / 2)  # A slow host would spend much of its time on chores.
    sampler = Sampler(settings, store, tenancy)  # It knows which sandboxes are due.
    intervals_s: dict[Callable[[], None], float] = {
        heartbeats.send: _CHORE_INTERVAL_S,
        guard.watch: WATCH_INTERVAL_S * settings.time_scale,
        guard.report: pace * _CHORE_INTERVAL_S / 2,
        **dict.fromkeys((look_after_host, egress.look_after, templates.look_after), pace * _CHORE_INTERVAL_S),
        **dict.fromkeys((collect_garbage, repair.look_after), pace * _UNHURRIED_INTERVAL_S),
        store_upkeep.convert_version_1: pace * _UNHURRIED_INTERVAL_S,
        updates.look_after: LOOK_EVERY_S,
        chunks.prune_index: _PRUNING_INTERVAL_S,
        sampler.sample: pace * min(0.5, settings.metrics_interval_s),
    }
    chores = [_repeating(chore, interval_s, stopping) for chore, interval_s in intervals_s.items()]

    def offer_room() -> None:
        prepared.set()
        for chore in chores:
            chore.start()
        log.info("worker ready", host=host_id, isolation=backend.isolation.value, gateway=offer.gateway)

    def leave() -> None:
        leaving.set()
        if prepared.is_set():
            heartbeats.announce_leaving()
        batch.hand_back()

    handlers: dict[str, Callable[[str], None]] = {
        OperationKind.CREATE_SANDBOX: claimer.handler("claiming", sandboxes.start),
        OperationKind.DELETE_SANDBOX: claimer.delete_handler(sandboxes.delete),
        STORING_DELETE: claimer.handler("storing", storing_delete.perform),
        OperationKind.PAUSE_SANDBOX: claimer.handler("pausing", transitions.pause),
        OperationKind.WAKE_SANDBOX: claimer.handler("waking", transitions.wake),
        OperationKind.ROLL_BACK_SANDBOX: claimer.handler("claiming", transitions.roll_back),
        OperationKind.SUSPEND_SANDBOX: claimer.handler("saving", transitions.save),
        OperationKind.SNAPSHOT_SANDBOX: claimer.handler("saving", transitions.save),
        OperationKind.FORK_SANDBOX: claimer.handler("saving", transitions.save),
        OperationKind.CHECKPOINT_SANDBOX: claimer.handler("saving", transitions.save),
        **dict.fromkeys(TaskKind, batch.perform),
    }
    if closing:
        closing.prepare(store, host_id)
    tenancy.pool.start()
    try:
        # An outage of Redis is no attempt's fault, so each waits it out, and then goes on where it was.
        handlers = {kind: outlasting_outages(leaving)(handler) for kind, handler in handlers.items()}
        consumer.consume(settings, host_id, handlers, on_ready=offer_room, on_stop=leave)
    finally:
        stopping.set()
        for chore in filter(threading.Thread.is_alive, fencing + chores):
            chore.join()
        gateway.stop()
        egress.stop()
        tenancy.pool.stop()


def _repeating(chore: Callable[[], None], interval_s: float, stopping: threading.Event) -> threading.Thread:
    def repeat() -> None:
        while not stopping.is_set():
            try:
                chore()
            except RedisError as error:
                log.warning(trouble_with(error), error=str(error))
            except HostError as error:
                log.warning("a periodic chore failed", chore=chore.__name__, error=str(error))
            except Exception:
                log.exception("a periodic chore failed", chore=chore.__name__)
            stopping.wait(interval_s)

    return threading.Thread(target=repeat, name=chore.__name__, daemon=True)


def _remembered_host_id(host: HostFolder) -> str:
    """A host's queues and sandboxes are tied to its id, so the id lives as long as its state folder."""
    file = host.root / "id"
    if not file.exists():
        name = re.sub(r"[^a-z0-9]+", "-", socket.gethostname().lower())[:40].strip("-")
        file.write_text(f"{name or 'host'}-{secrets.token_hex(3)}")
    return file.read_text()


def _listen(settings: Settings) -> socket.socket:
    address = split_address(settings.gateway_listen)
    if address[0] in ("0.0.0.0", "::") and not settings.gateway_address:
        raise SetupError("set SANDFARM_GATEWAY_ADDRESS to the HOST:PORT at which the API reaches this host")
    try:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        return socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        raise SetupError(f"cannot listen on SANDFARM_GATEWAY_LISTEN={settings.gateway_listen}: {error}") from None
