"""The Firecracker back end. A template boots once for each kind of host and shape; sandboxes are restored."""

import os
import platform
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import asdict

from sandfarm_core.errors import HostError
from sandfarm_core.records import Shape
from sandfarm_core.settings import Settings
from sandfarm_core.states import Isolation
from sandfarm_workers.backends.base import Backend, Blueprint
from sandfarm_workers.backends.disks import DISK, blank_disk, copy_disk
from sandfarm_workers.backends.firecracker_release import find_firecracker
from sandfarm_workers.backends.vmm import VSOCK, Vmm
from sandfarm_workers.machines import HostFolder, Machine
from sandfarm_workers.network.namespace import GUEST_MAC, UPLINK
from sandfarm_workers.preflight import cpu_info
from sandfarm_workers.programs import run
from sandfarm_workers.templates import debian
from sandfarm_workers.templates.artifacts import Artifact, Artifacts, Recipe, digest_of
from sandfarm_workers.templates.kernel import INITRD, KERNEL, kernel_recipe

_TOOLS, _RELEASE, _STATE, _MEMORY = "tools.squashfs", "release.squashfs", "state", "memory"
_VMM_OVERHEAD_MIB = 128
_BOOT_ARGUMENTS = (
    "console=ttyS0 quiet reboot=k panic=-1 pci=off i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd "
    "init_on_alloc=0 init_on_free=1"  # Freed pages become zeros, which a snapshot does not store.
)
# Brings what most first commands need into the snapshot's page cache.
_WARM_UP = "python3 -c 'import json, re, typing'; true"


class FirecrackerBackend(Backend):
    isolation = Isolation.MICROVM

    def __init__(self, settings: Settings, host: HostFolder, artifacts: Artifacts) -> None:
        self._firecracker = find_firecracker(settings, artifacts.cache)
        super().__init__(settings, host, artifacts)
        self._kernel = artifacts.get(kernel_recipe(settings.debian_mirror))
        self._boot_arguments = f"{_BOOT_ARGUMENTS} max_processes={settings.max_processes}"
        cpu = cpu_info()
        self._host_kind = {
            "firecracker": self._firecracker.version,
            "architecture": platform.machine(),
            "host_kernel": platform.release(),
            "cpu": [cpu.get(name) for name in ("vendor_id", "cpu family", "model", "stepping", "model name")],
            "cpu_features": digest_of(sorted(cpu.get("flags", "").split())),
            "cpu_template": None,
        }

    def prepare(self, blueprint: Blueprint) -> Callable[[Machine], None]:
        release, shape = self._artifacts.get(blueprint.release), blueprint.shape
        inputs: dict[str, object] = {
            "release": release.digest,
            "shape": asdict(shape),
            "kernel": self._kernel.digest,
            "boot_arguments": self._boot_arguments,
            "tools": self._tools.digest,
            "host": self._host_kind,
            "revision": 1,  # of the devices and the steps in _make_snapshot
        }
        if blueprint.startup:
            inputs["startup"] = digest_of(blueprint.startup)
        title = f"a memory snapshot for {shape.cpus} CPU and {shape.memory_mib} MiB"
        snapshot = self._artifacts.get(
            Recipe("snapshots", title, inputs, lambda result, _: self._make_snapshot(release, blueprint, result))
        )
        return lambda machine: self._restore(machine, release, shape, snapshot)

    def _jail(self, machine: Machine, release: Artifact, disk: Path) -> Vmm:
        vmm = Vmm(machine, self._firecracker, self._host.patience_s)
        vmm.share(self._tools.folder / debian.IMAGE, _TOOLS)
        vmm.share(release.folder / debian.IMAGE, _RELEASE)
        copy_disk(disk, machine.disk)
        vmm.give(machine.disk, DISK)
        return vmm

    def _restore(self, machine: Machine, release: Artifact, shape: Shape, snapshot: Artifact) -> None:
        vmm = self._jail(machine, release, snapshot.folder / DISK)
        for name in (_STATE, _MEMORY):
            vmm.share(snapshot.folder / name, name)
        vmm.launch(shape.cpus, shape.memory_mib + _VMM_OVERHEAD_MIB, keep_console=False)
        memory = {"backend_type": "File", "backend_path": _MEMORY}
        vmm.call("PUT", "/snapshot/load", snapshot_path=_STATE, mem_backend=memory, resume_vm=True)
        vmm.expose_agent()
        self.agent.tell(machine, "resume", entropy=os.urandom(64).hex())

    def _make_snapshot(self, release: Artifact, blueprint: Blueprint, result: Path) -> None:
        machine, shape = self._host.new_machine(), blueprint.shape
        try:
            vmm = self._jail(machine, release, blank_disk(self._artifacts.cache, shape.disk_mib))
            self._boot(vmm, shape)
            try:
                self.agent.tell(machine, "resume", within_s=60, entropy=os.urandom(64).hex())
            except HostError as error:
                raise HostError(f"the microVM did not boot: {error}. Its console: {vmm.log_tail()}") from error
            self.agent.run(machine, _WARM_UP)
            if blueprint.startup:
                blueprint.startup.run(self.agent, machine)
            self.agent.tell(machine, "quiesce")
            vmm.call("PATCH", "/vm", state="Paused")
            vmm.call("PUT", "/snapshot/create", snapshot_path=_STATE, mem_file_path=_MEMORY)
            machine.kill()
            for name in (_STATE, _MEMORY, DISK):
                vmm.take(name, result / name)
            run("fallocate", "--dig-holes", result / _MEMORY)  # Most of it is zeros.
        finally:
            machine.destroy()

    def _boot(self, vmm: Vmm, shape: Shape) -> None:
        for name in (KERNEL, INITRD):
            vmm.share(self._kernel.folder / name, name)
        # The pages of the snapshot file count against the cgroup too, until they are written out.
        vmm.launch(shape.cpus, 2 * shape.memory_mib + _VMM_OVERHEAD_MIB, keep_console=True)
        vmm.call("PUT", "/boot-source", kernel_image_path=KERNEL, initrd_path=INITRD, boot_args=self._boot_arguments)
        vmm.call("PUT", "/machine-config", vcpu_count=shape.cpus, mem_size_mib=shape.memory_mib)
        for drive, path in {"tools": _TOOLS, "release": _RELEASE, "disk": DISK}.items():
            options = {"path_on_host": path, "is_root_device": False, "is_read_only": path != DISK}
            vmm.call("PUT", f"/drives/{drive}", drive_id=drive, **options)
        vmm.call("PUT", "/network-interfaces/eth0", iface_id="eth0", host_dev_name=UPLINK, guest_mac=GUEST_MAC)
        vmm.call("PUT", "/vsock", guest_cid=3, uds_path=VSOCK)
        vmm.call("PUT", "/actions", action_type="InstanceStart")
        vmm.expose_agent()
