"""What a host tells the farm about itself."""

import os
import socket

from msgspec.structs import replace

from sandfarm_core.records import HostOffer
from sandfarm_core.settings import Settings
from sandfarm_workers.backends.base import Backend
from sandfarm_workers.machines import HostFolder
from sandfarm_workers.tenancy import Tenancy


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
    )


def refreshed(offer: HostOffer, host: HostFolder, tenancy: Tenancy) -> HostOffer:
    """The offer, with what changes from one heartbeat to the next."""
    return replace(offer, warm_machines=len(tenancy.pool))
