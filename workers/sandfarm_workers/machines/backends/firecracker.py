"""The Firecracker back end. A kernel boots once for each kind of host and shape, with no image."""

import os
import platform
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from sandfarm_core.errors import HostError, RequestError
from sandfarm_core.fleet.kinds import HostFacts
from sandfarm_core.records import Shape
from sandfarm_core.sandboxes.shapes import choose_shape
from sandfarm_core.settings import Settings
from sandfarm_core.states import Isolation
from sandfarm_core.storage.chunks import is_built_in
from sandfarm_guest.protocol import ProtocolError
from sandfarm_workers.host.disk_copies import copy_disk, has_reflinks
from sandfarm_workers.host.machine import HostFolder, Machine
from sandfarm_workers.images import debian
from sandfarm_workers.machines.backends import microvm_drives
from sandfarm_workers.machines.backends.base import Backend, Blueprint
from sandfarm_workers.machines.backends.disks import DISK, FAULT_COUNTERS, blank_disk
from sandfarm_workers.machines.backends.firecracker_release import find_firecracker
from sandfarm_workers.machines.backends.free_blocks import drop_free_blocks
from sandfarm_workers.machines.backends.memory_snapshots import load_snapshot, memory_limit_mib, write_snapshot
from sandfarm_workers.machines.backends.preflight import cpu_info, jail_check, require
from sandfarm_workers.machines.backends.vmm import VSOCK, Vmm
from sandfarm_workers.machines.kernel import INITRD, KERNEL, kernel_recipe
from sandfarm_workers.machines.lazy.drives import ReleaseDrive, ReleaseDrives
from sandfarm_workers.machines.namespace import GUEST_MAC, UPLINK
from sandfarm_workers.storage.artifacts import Artifact, Artifacts, Recipe, digest_of, folder_of

_ORIGIN, _WARMED = "origin.json", "warmed"
_BOOT_S, _MOUNT_S, _CHORE_S = 60, 120, 1
_BOOT_ARGUMENTS = (
    "console=ttyS0 quiet reboot=k panic=-1 pci=off i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd "
    "init_on_alloc=0 init_on_free=1"  # Freed pages become zeros, which a snapshot does not store.
)
# Brings what most first commands need into the guest's page cache.
_WARM_UP = "python3 -c 'import json, re, typing'; true"
# As the time of a disk's last change, it says that the guest has synced with nothing to write, nor written since.
_SETTLED_NS, _SYNCS = 0, 4


class _Origin(msgspec.Struct, frozen=True, kw_only=True):
    """What a microVM was started with. A worker that was upgraded since has other tools, or another Firecracker."""

    version: Literal[1] = 1
    tools: str
    host_kind: str

    @classmethod
    def read(cls, file: Path) -> "_Origin":
        return msgspec.json.decode(file.read_bytes(), type=cls)


class FirecrackerBackend(Backend):
    isolation = Isolation.MICROVM

    def __init__(self, settings: Settings, host: HostFolder, artifacts: Artifacts, edition: str = "") -> None:
        require([jail_check(host.machines)])
        self._firecracker = find_firecracker(settings, artifacts.cache)
        super().__init__(settings, host, artifacts, edition)
        self._boot_arguments = f"{_BOOT_ARGUMENTS} max_processes={settings.max_processes}"
        cpu = cpu_info()
        self._kind_inputs = {
            "firecracker": self._firecracker.version,
            "architecture": platform.machine(),
            "host_kernel": platform.release(),
            "cpu": [cpu.get(name) for name in ("vendor_id", "cpu family", "model", "stepping", "model name")],
            "cpu_features": digest_of(sorted(cpu.get("flags", "").split())),
            "cpu_template": None,
        }
        self.host_kind = digest_of(self._kind_inputs)
        model = f"{cpu.get('model name')} (model {cpu.get('model')}, stepping {cpu.get('stepping')})"
        self.host_facts = HostFacts(kernel=platform.release(), cpu=model, firecracker=self._firecracker.version)
        self._drives = ReleaseDrives(settings, host, artifacts)
        self._has_reflinks = has_reflinks(host.machines)

    def _take_edition(self, edition: str, kernel: Artifact | None = None) -> None:
        recipe = kernel_recipe(self._settings.debian_mirror).of_edition(edition)
        self._kernel = self._artifacts.get(recipe)
        super()._take_edition(edition, self._kernel)
        self.system_keys["kernel"] = recipe.key

    def _prepare(self, blueprint: Blueprint) -> Callable[[Machine], None]:
        release, shape = self._drives.open(blueprint.release), blueprint.shape
        own = {"layers": release.layers, "disk_mib": shape.disk_mib, "startup": digest_of(blueprint.startup)}
        inputs, make = self._snapshot_inputs(shape) | own, partial(self._snapshot_template, release, blueprint)
        if blueprint.startup:
            title = f"a started template's memory snapshot for {shape.cpus} CPU and {shape.memory_mib} MiB"
            recipe = Recipe("snapshots", title, inputs, lambda result, _: make(result), part_of=blueprint.release)
            snapshot = self._artifacts.get(recipe).folder
        elif is_built_in(folder_of(blueprint.release)) and shape == choose_shape(self._settings):
            # There are few of these, and they are most cold starts. So each host keeps one that has done its mounts.
            snapshot = self.cache.folder(f"warmed/{digest_of(inputs)}", make)
        else:
            return self._prepare_mounting(release, shape)

        def start(machine: Machine) -> None:
            if blueprint.startup and machine.mounts:  # A server that has started would keep what the volumes hide.
                self._prepare_mounting(release, shape)(machine)
                blueprint.startup.run(self.agent, machine)
                return
            vmm = self._revive(machine, release, snapshot / DISK, shape, snapshot)
            self._mount_volumes(vmm, machine)
            (machine.folder / _WARMED).touch()

        return start

    def may_start_slowly(self, blueprint: Blueprint) -> bool:
        """Its reads may have to wait for the store."""
        return super().may_start_slowly(blueprint) or not is_built_in(folder_of(blueprint.release))

    def warm_up(self, machine: Machine) -> None:
        if not (machine.folder / _WARMED).exists():
            self._warm(machine)

    def pause(self, machine: Machine) -> None:
        vmm = self._vmm(machine)
        if not vmm.api.is_paused():
            microvm_drives.limit(vmm, machine, 0, 0)  # Its last writes must not hold up a save.
            self._quiesce(machine)
            self._count_disk_faults(machine)
            vmm.api.pause()

    def _quiesce(self, machine: Machine) -> None:
        images = [machine.disk, *_writable_volumes(machine).values()]
        for _ in range(_SYNCS):
            for image in images:
                os.utime(image, ns=(_SETTLED_NS, _SETTLED_NS))
            self.agent.tell(machine, "quiesce")
            if all(map(_is_settled, images)):
                break

    def halt(self, machine: Machine) -> None:
        """One that waits for the store writes nothing, and gets the request afterwards."""
        self._vmm(machine).api.pause(within_s=_CHORE_S * self._settings.time_scale)

    def disk_faults(self, machine: Machine) -> int:
        if machine.is_known_paused:
            return machine.disk_faults
        if not self._vmm(machine).api.is_paused(within_s=5 * _CHORE_S * self._settings.time_scale):
            self._count_disk_faults(machine)
        return machine.disk_faults

    def _count_disk_faults(self, machine: Machine) -> None:
        """Only the guest knows. One that lies or keeps silent harms only itself, and the volumes that it may write."""

        def count(device: str) -> int:
            paths = (f"/sys/fs/ext4/{device}/{name}" for name in FAULT_COUNTERS)
            return sum(int(self.agent.first_block(machine, path)[:9]) for path in paths)

        with suppress(OSError, ValueError, ProtocolError, RequestError):
            machine.disk_faults = count(microvm_drives.DISK_DEVICE)
            if any(count(microvm_drives.volume_device(slot)) for slot in _writable_volumes(machine)):
                machine.note_volumes_hurt()

    def flush_volumes(self, machine: Machine) -> None:
        """The guest has synced them when it was paused."""
        machine.require_sound_volumes()
        for image in filter(_is_settled, _writable_volumes(machine).values()):
            drop_free_blocks(image)

    def resume(self, machine: Machine) -> None:
        vmm = self._vmm(machine)
        self._limit_drives(vmm, machine)
        if vmm.api.is_paused():
            vmm.api.resume()
        self._wake_agent(machine)

    def save(self, machine: Machine, shape: Shape, folder: Path, *, memory: bool) -> str:
        if memory:
            write_snapshot(self._vmm(machine), machine, shape, folder)
        copy_disk(machine.disk, folder / DISK)
        if _is_settled(machine.disk) and not machine.disk_faults:
            os.utime(folder / DISK, ns=(_SETTLED_NS, _SETTLED_NS))
        return _Origin.read(Path(shutil.copy(machine.folder / _ORIGIN, folder))).host_kind

    def complete_save(self, machine: Machine, folder: Path) -> None:
        if _is_settled(folder / DISK):  # Else a block may be in use that its bitmap on the disk has as free.
            drop_free_blocks(folder / DISK)

    def _prepare_restore(self, blueprint: Blueprint, saved: Path, *, memory: bool) -> Callable[[Machine], None]:
        release, shape = self._drives.open(blueprint.release), blueprint.shape
        if not memory:
            return self._prepare_mounting(release, shape, saved / DISK)
        tools = _Origin.read(saved / _ORIGIN).tools  # Its agent runs from that image, however old it is.
        self._artifacts.get(tools)

        def load(machine: Machine) -> None:
            vmm = self._jail(machine, release, saved / DISK, tools)
            self._load(vmm, machine, shape, saved)

        return load

    def _snapshot_inputs(self, shape: Shape) -> dict[str, object]:
        return {
            "cpus": shape.cpus,
            "memory_mib": shape.memory_mib,
            "kernel": self._kernel.digest,
            "boot_arguments": self._boot_arguments,
            "tools": self._tools.digest,
            "host": self._kind_inputs,
            "revision": 2,  # of the devices, and of the steps that lead to a snapshot
        }

    def _prepare_mounting(
        self, release: ReleaseDrive, shape: Shape, saved_disk: Path | None = None
    ) -> Callable[[Machine], None]:
        """For a start from the shape's snapshot."""
        title = f"a memory snapshot for {shape.cpus} CPU and {shape.memory_mib} MiB"
        recipe = Recipe("snapshots", title, self._snapshot_inputs(shape), partial(self._snapshot_shape, shape))
        snapshot, disk = self._artifacts.get(recipe).folder, saved_disk or blank_disk(self.cache, shape.disk_mib)

        def start(machine: Machine) -> None:
            vmm = self._revive(machine, release, disk, shape, snapshot)
            root = microvm_drives.attach_root(vmm, machine, release, is_saved=saved_disk is not None)
            self.agent.order(machine, "mount_root", _MOUNT_S, **root)
            self._mount_volumes(vmm, machine)

        return start

    def _revive(self, machine: Machine, release: ReleaseDrive, disk: Path, shape: Shape, snapshot: Path) -> Vmm:
        vmm = self._jail(machine, release, disk)
        self._load(vmm, machine, shape, snapshot)
        self.agent.spend_first_connection(machine)
        self._wake_agent(machine, exact_clock=False)  # Its claim sets the clock again.
        return vmm

    def _load(self, vmm: Vmm, machine: Machine, shape: Shape, snapshot: Path) -> None:
        load_snapshot(vmm, machine, shape, snapshot, has_reflinks=self._has_reflinks)
        self._limit_drives(vmm, machine)  # The snapshot has the limits of the host that made it.

    def _limit_drives(self, vmm: Vmm, machine: Machine) -> None:
        microvm_drives.limit(vmm, machine, self._settings.disk_mib_per_s, self._settings.disk_iops)

    def _mount_volumes(self, vmm: Vmm, machine: Machine) -> None:
        if volumes := microvm_drives.attach_volumes(vmm, machine):
            self.agent.order(machine, "mount_volumes", _MOUNT_S, volumes=volumes)

    def _warm(self, machine: Machine) -> None:
        with suppress(OSError, RequestError, ProtocolError):  # An image need not have a shell.
            self.agent.run(machine, _WARM_UP)

    def _vmm(self, machine: Machine) -> Vmm:
        return Vmm(machine, self._firecracker, self._host.patience_s)

    def _wake_agent(self, machine: Machine, within_s: float = 30, *, exact_clock: bool = True) -> None:
        self.agent.tell(machine, "resume", within_s=within_s, exact_clock=exact_clock, entropy=os.urandom(64).hex())

    def _jail(
        self, machine: Machine, release: ReleaseDrive | None, disk: Path | None, tools_key: str | None = None
    ) -> Vmm:
        origin = _Origin(tools=tools_key or self._tools_key, host_kind=self.host_kind)
        (machine.folder / _ORIGIN).write_bytes(msgspec.json.encode(origin))
        vmm, tools = self._vmm(machine), self._artifacts.get(tools_key) if tools_key else self._tools
        copy_disk(disk, machine.disk) if disk else machine.disk.touch()
        microvm_drives.fill_jail(vmm, machine, tools.folder / debian.IMAGE, release)
        return vmm

    def _snapshot_template(self, release: ReleaseDrive, blueprint: Blueprint, result: Path) -> None:
        start, machine = self._prepare_mounting(release, blueprint.shape), self._host.new_machine()
        try:
            start(machine)
            self._warm(machine)
            if blueprint.startup:
                blueprint.startup.run(self.agent, machine)
            self.pause(machine)
            write_snapshot(self._vmm(machine), machine, blueprint.shape, result)
            copy_disk(machine.disk, result / DISK)
        finally:
            machine.destroy()

    def _snapshot_shape(self, shape: Shape, result: Path, _scratch: Path) -> None:
        """It is public, and has seen nothing but the tools."""
        machine = self._host.new_machine()
        try:
            vmm = self._jail(machine, None, None)
            self._boot(vmm, shape)
            try:
                self._wake_agent(machine, within_s=_BOOT_S)
            except HostError as error:
                raise HostError(f"the microVM did not boot: {error}. Its console: {vmm.log_tail()}") from error
            self.agent.run(machine, "true")  # so that the agent has read what it needs to start a command
            self.agent.tell(machine, "quiesce")
            vmm.api.pause()
            write_snapshot(vmm, machine, shape, result)
        finally:
            machine.destroy()

    def _boot(self, vmm: Vmm, shape: Shape) -> None:
        for name in (KERNEL, INITRD):
            vmm.share(self._kernel.folder / name, name)
        vmm.launch(shape.cpus, memory_limit_mib(shape), keep_console=True)
        vmm.api.set_boot_source(KERNEL, INITRD, self._boot_arguments)
        vmm.api.set_size(shape.cpus, shape.memory_mib)
        microvm_drives.declare(vmm)
        vmm.api.add_network(UPLINK, GUEST_MAC)
        vmm.api.add_vsock(VSOCK)
        with vmm.making_vm():
            vmm.api.start()
        vmm.expose_agent()


def _writable_volumes(machine: Machine) -> dict[int, Path]:
    return {slot: machine.volume(slot) for slot, mount in enumerate(machine.mounts) if not mount.is_read_only}


def _is_settled(disk: Path) -> bool:
    return disk.stat().st_mtime_ns == _SETTLED_NS
