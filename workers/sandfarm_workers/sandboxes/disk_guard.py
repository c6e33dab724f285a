"""Keeps this host's disk from filling under the sandboxes, whose own disks are sparse files on it.

A guest has long told its program that a write succeeded when the host refuses it. So writers are stopped before that
can happen, and a sandbox to which it happens all the same is reported to its owner.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from sandfarm_core.errors import HostError
from sandfarm_core.records import Sandbox
from sandfarm_core.states import SandboxState
from sandfarm_core.store import Store
from sandfarm_workers.host.disk_room import DiskRoom
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.machines.backends.base import Backend
from sandfarm_workers.sandboxes.operations import Claimer
from sandfarm_workers.sandboxes.tenancy import Placement, Tenancy

log = structlog.get_logger()

WATCH_INTERVAL_S = 0.02


@dataclass(eq=False)
class DiskGuard:
    _store: Store
    _room: DiskRoom
    _backend: Backend
    _tenancy: Tenancy
    _claimer: Claimer
    _cut_short: Callable[[Placement, str], bool]  # ends a task's attempt, and says whether the placement was one
    _is_fenced: Callable[[], bool]  # The fence holds machines too.

    def __post_init__(self) -> None:
        self._sizes_when_low: dict[Placement, int] = {}
        self._unaudited = set(self._tenancy.machines())  # Nobody watched the disk between two workers.
        self._is_low = False

    def watch(self) -> None:
        """Needs no Redis, which may share the disk."""
        if self._room.give_up_reserve_if_full():
            for placement, machine in self._running().items():
                self._stop(placement, machine)
            return
        free, unflushed = self._room.free_bytes(), {}
        if free - _unflushed_on_host() < self._room.floor_bytes:
            machines = self._tenancy.machines()
            unflushed = {placement: self._backend.unflushed_bytes(machine) for placement, machine in machines.items()}
            free -= sum(unflushed.values())
        if (is_low := free < self._room.floor_bytes) != self._is_low:
            self._is_low = is_low
            log.warning("the disk is nearly full" if is_low else "the disk has room again", free_mib=free >> 20)
        if is_low:
            self._stop_largest_writer(free, unflushed)
        else:
            self._sizes_when_low.clear()
            self._room.keep_reserve()

    def report(self) -> None:
        """Let held sandboxes go on when there is room, and keep their records in step."""
        machines = self._tenancy.machines()
        self._unaudited = (self._unaudited & machines.keys()) | {key for key, each in machines.items() if each.is_held}
        for placement in self._unaudited.copy():
            with self._claimer.between_operations(placement[0]) as is_free, suppress(HostError, OSError):
                if is_free and self._settle(placement, machines[placement]):
                    self._unaudited.remove(placement)

    def _settle(self, placement: Placement, machine: Machine) -> bool:
        (sandbox,) = self._store.sandboxes.get_many([placement[0]])
        if sandbox is None or sandbox.epoch != placement[1]:  # An old copy stays as it is until it is removed.
            return True
        if sandbox.state not in (SandboxState.RUNNING, SandboxState.PAUSED):
            return False
        if machine.is_held and self._is_fenced():
            return False
        if machine.is_held and (self._is_low or self._room.is_low()):
            if not sandbox.is_held:
                self._store.sandboxes.report_disk(sandbox, is_held=True)
            return False
        if machine.is_held:
            self._tenancy.release(machine, stays_paused=sandbox.state is SandboxState.PAUSED)
        if not audit_writes(self._store, self._backend, sandbox, machine) and sandbox.is_held:
            self._store.sandboxes.report_disk(sandbox, is_held=False)
        return True

    def _running(self) -> dict[Placement, Machine]:
        return {placement: machine for placement, machine in self._tenancy.machines().items() if not machine.is_held}

    def _stop_largest_writer(self, free: int, unflushed: dict[Placement, int]) -> None:
        """Since the disk ran low, those that still run may take half of what is left."""
        machines, growth = self._running(), {}
        for placement, machine in machines.items():
            size = machine.disk_bytes() + unflushed.get(placement, 0)
            growth[placement] = size - self._sizes_when_low.setdefault(placement, size)
        if sum(growth.values()) > max(0, free // 2):
            largest = max(growth, key=growth.__getitem__)
            self._stop(largest, machines[largest])

    def _stop(self, placement: Placement, machine: Machine) -> None:
        """A task is ended and not held, since the wait would count against its time limits."""
        self._is_low = True
        with suppress(HostError, OSError):  # It is ending.
            if self._cut_short(placement, "its disk is nearly full") or self._tenancy.hold(machine):
                log.warning("stopped a writer, since the disk is nearly full", sandbox_id=placement[0])


def audit_writes(store: Store, backend: Backend, sandbox: Sandbox, machine: Machine) -> bool:
    """Report it if a sandbox has lost writes since it was last looked at, and return whether it has."""
    if has_lost := (faults := backend.disk_faults(machine)) > sandbox.disk_faults:
        log.error("a sandbox has lost writes", sandbox_id=sandbox.id)
        store.sandboxes.report_disk(sandbox, is_held=machine.is_held, faults=faults)
    return has_lost


def _unflushed_on_host() -> int:
    """More than all containers together have, and far quicker to learn."""
    return int(Path("/proc/meminfo").read_text().partition("Dirty:")[2].split()[0]) << 10
