"""Hosts that exist only as their side of the store's actions, and keep their own account of what they were given."""

import threading
from collections import Counter

from sandfarm_core.records import HostOffer, Operation, Sandbox, Shape, Task, Template, blueprint_name
from sandfarm_core.states import Isolation, OperationKind
from sandfarm_core.store import Store

TEMPLATE, SHAPE = Template(name="base", release="releases/simulated"), Shape(1, 512, 2048)


def offers(count: int, cpus: int, memory_mib: int, max_cold_starts: int = 0) -> list[HostOffer]:
    """No two have quite the same memory, and one in four has warm machines."""
    return [
        HostOffer(
            id=f"host-{number}",
            isolation=Isolation.CONTAINER,
            gateway=f"host-{number}.invalid:8701",
            cpus=cpus,
            cpu_capacity=cpus,
            batch_cpu_capacity=cpus // 2,
            memory_mib=memory_mib + number,
            memory_capacity_mib=memory_mib + number,
            max_cold_starts=max_cold_starts,
            disk_mib=1 << 20,
            disk_free_mib=1 << 19,
            warm={} if number % 4 else {blueprint_name(TEMPLATE.release, SHAPE): 2},
            cached=[TEMPLATE.release],
        )
        for number in range(count)
    ]


class SimulatedHosts:
    def __init__(self, store: Store, fleet: list[HostOffer]) -> None:
        self._store = store
        self._offers = {offer.id: offer for offer in fleet}
        self._lock = threading.Lock()
        self._cpus, self._memory_mib = Counter[str](), Counter[str]()
        self.fullest = dict.fromkeys(self._offers, 0.0)  # the greatest share of each host that was ever in use
        self.heartbeat()

    def heartbeat(self) -> None:
        for offer in self._offers.values():
            self._store.hosts.heartbeat(offer, [])

    def perform(self, operation: Operation) -> Sandbox:
        """Start or remove a sandbox."""
        assert operation.host
        if operation.kind is OperationKind.CREATE_SANDBOX:
            claim = self._store.operations.claim(operation.id, operation.host, "working")
            assert claim
            self._count(claim.sandbox, 1)
            assert self._store.sandboxes.mark_running(claim)
        else:
            claim = self._store.operations.open_delete(operation.id, operation.host)
            assert claim
            self._count(claim.sandbox, -1)
            assert self._store.sandboxes.mark_removed(claim.sandbox, took_s=0)
        return claim.sandbox

    def begin(self, placed: Task) -> Task:
        task = self._store.tasks.claim(placed.id, placed.host or "")
        assert task
        self._count(task, 1)
        return task

    def finish(self, task: Task) -> None:
        self._count(task, -1)
        assert self._store.tasks.finish(task, "{}")

    def _count(self, record: Sandbox | Task, sign: int) -> None:
        offer = self._offers[record.host or ""]
        with self._lock:
            self._cpus[offer.id] += sign * record.shape.cpus
            self._memory_mib[offer.id] += sign * record.shape.memory_mib
            shares = (self._cpus[offer.id] / offer.cpu_capacity, self._memory_mib[offer.id] / offer.memory_capacity_mib)
            self.fullest[offer.id] = max(self.fullest[offer.id], *shares)
