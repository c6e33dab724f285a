"""What a host tells the farm about itself."""

import heapq
import os
import socket
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sandfarm_core.records import HostOffer, blueprint_name
from sandfarm_core.settings import Settings
from sandfarm_core.states import Isolation
from sandfarm_workers.host.cache import SPARSE
from sandfarm_workers.host.disk_room import DiskRoom
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.images.layers import LAYER_LIST, Layer
from sandfarm_workers.machines.backends.base import Backend
from sandfarm_workers.machines.backends.container_layers import UNPACKED
from sandfarm_workers.sandboxes.tenancy import Tenancy
from sandfarm_workers.storage.artifacts import BUILT_RELEASES

_WHOLE_KINDS = ("releases", BUILT_RELEASES)
_MAX_RELEASES_REPORTED = 256


def make_offer(settings: Settings, host_id: str, backend: Backend, listener: socket.socket) -> HostOffer:
    cpus = settings.host_cpus or len(os.sched_getaffinity(0))
    installed_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    memory_mib = settings.host_memory_mib or installed_mib - max(512, installed_mib // 16)  # The rest is the host's.
    return HostOffer(
        id=host_id,
        isolation=backend.isolation,
        kind=backend.host_kind,
        gateway=settings.gateway_address or "{}:{}".format(*listener.getsockname()),
        cpus=cpus,
        memory_mib=memory_mib,
        cpu_capacity=int(cpus * settings.cpu_overcommit),
        batch_cpu_capacity=max(1, int(cpus * settings.batch_overcommit)),
        memory_capacity_mib=int(memory_mib * settings.memory_overcommit),
        # Twice what the worker starts at once, so that the next start is always at hand.
        max_cold_starts=settings.max_cold_starts or max(8, 4 * cpus),
        disk_floor_mib=settings.disk_floor_mib,
        store_version=2,
    )


def refreshed(offer: HostOffer, host: HostFolder, backend: Backend, tenancy: Tenancy, room: DiskRoom) -> HostOffer:
    """The offer, with what changes from one heartbeat to the next."""
    warm = Counter(blueprint_name(blueprint.release, blueprint.shape) for blueprint in tenancy.pool.blueprints())
    return replace(
        offer,
        edition=backend.latest.edition,
        warm_machines=warm.total(),
        warm=dict(warm),
        cached=_cached_releases(host, offer.isolation),
        disk_mib=room.total_bytes() >> 20,
        disk_free_mib=room.free_bytes() >> 20,
    )


def _cached_releases(host: HostFolder, isolation: Isolation) -> list[str]:
    """The latest whose layers are all here. A microVM's host has those parts of a layer that were read."""
    used_at = {}
    with suppress(FileNotFoundError):
        for entry in os.scandir(host.cache / "layer-lists"):
            with suppress(FileNotFoundError):  # It has just been evicted.
                used_at[entry.name] = entry.stat().st_mtime
    if isolation is Isolation.CONTAINER:
        here = {folder.name for folder in host.cache.glob(f"{UNPACKED}/*")}
    else:
        here = {folder.name for folder in host.cache.glob(f"{SPARSE}/*")}
        here |= {f"{kind}.{folder.name}" for kind in _WHOLE_KINDS for folder in host.cache.glob(f"{kind}/*")}
    releases = []
    for name in heapq.nlargest(_MAX_RELEASES_REPORTED, used_at, key=used_at.__getitem__):
        with suppress(FileNotFoundError):
            if _layer_names(host.cache / "layer-lists" / name) <= here:
                releases.append(name.replace(".", "/", 1))
    return sorted(releases)


@lru_cache(2 * _MAX_RELEASES_REPORTED)
def _layer_names(folder: Path) -> set[str]:
    layers = msgspec.json.decode((folder / LAYER_LIST).read_bytes(), type=list[Layer])
    return {layer.key.replace("/", ".") for layer in layers}
