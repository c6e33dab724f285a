"""A microVM's drives. All but the tools are empty when it boots, and are pointed at their files after a restore."""

from pathlib import Path
from typing import Any

from sandfarm_core.records import MAX_MOUNTS
from sandfarm_core.settings import BURST_S
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.machines import full_disks
from sandfarm_workers.machines.backends.disks import DISK
from sandfarm_workers.machines.backends.vmm import Vmm
from sandfarm_workers.machines.lazy.drives import ReleaseDrive

# Each drive's id and file, in the guest's order. Saved states record both, so a release has this name in any format.
_FILES = {"tools": "tools.squashfs", "release": "release.squashfs", "disk": DISK}
_FILES |= {f"volume{slot}": f"volume-{slot}.ext4" for slot in range(MAX_MOUNTS)}
_DEVICES = {drive: f"vd{chr(ord('a') + number)}" for number, drive in enumerate(_FILES)}
DISK_DEVICE = _DEVICES["disk"]


def volume_device(slot: int) -> str:
    return _DEVICES[f"volume{slot}"]


def fill_jail(vmm: Vmm, machine: Machine, tools: Path, release: ReleaseDrive | None) -> None:
    vmm.share(tools, _FILES["tools"])
    if release is None:
        vmm.give_empty(_FILES["release"])
    elif isinstance(release.content, Path):
        vmm.share(release.content, _FILES["release"])
    else:
        vmm.show(release.content, _FILES["release"])
    vmm.give(machine.disk, DISK)
    in_use = len(machine.mounts)
    for slot in range(MAX_MOUNTS):
        name = _FILES[f"volume{slot}"]
        vmm.give(machine.volume(slot), name) if slot < in_use else vmm.give_empty(name)


def declare(vmm: Vmm) -> None:
    for drive, file in _FILES.items():
        vmm.api.add_drive(drive, file, is_read_only=drive in ("tools", "release"))


def limit(vmm: Vmm, machine: Machine, mib_per_s: int, iops: int) -> None:
    """For reads and writes together, on each drive. 0 is no limit. The tools are small, and in the host's memory."""
    held_s = BURST_S // 2  # Firecracker refills a bucket only once it is empty, so an idle one gives twice its size.
    for drive in ("release", "disk", *(f"volume{slot}" for slot in range(len(machine.mounts)))):
        vmm.api.limit_drive(drive, mib_per_s << 20, iops, held_s)


def attach_root(vmm: Vmm, machine: Machine, release: ReleaseDrive, *, is_saved: bool) -> dict[str, Any]:
    """Returns the fields of the agent's `mount_root`."""
    layers = [{"offset": offset, "size": layer.size, "format": layer.format} for offset, layer in release.layers]
    script = full_disks.mount_script('mount -t overlay -o "$2" root "$3"', '"$1"', DISK_DEVICE, "/aside")
    return {
        "release": _attach(vmm, "release", release.size) | {"layers": layers},
        "disk": _attach(vmm, "disk", machine.disk.stat().st_size) | {"check": is_saved},
        "when_full": {"below": full_disks.ROOM_NEEDED, "script": script, "spares": full_disks.SPARES},
    }


def attach_volumes(vmm: Vmm, machine: Machine) -> list[dict[str, Any]]:
    """Returns the volumes of the agent's `mount_volumes`."""
    return [
        _attach(vmm, f"volume{slot}", machine.volume(slot).stat().st_size)
        | {"path": mount.path, "read_only": mount.is_read_only}
        for slot, mount in enumerate(machine.mounts)
    ]


def _attach(vmm: Vmm, drive: str, size: int) -> dict[str, Any]:
    """The file is in place already. This tells the guest its size."""
    vmm.api.reopen_drive(drive, _FILES[drive])
    return {"device": f"/dev/{_DEVICES[drive]}", "size": size}
