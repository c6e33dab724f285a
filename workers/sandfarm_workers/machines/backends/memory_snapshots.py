"""Loads and writes a microVM's memory. Where files can share blocks, only the pages that changed are written.

The folder `tracked` of a machine exists if Firecracker tracks its writes. It then has a link to the memory file that
the tracked writes lead on from, unless that is in doubt.
"""

import os
from pathlib import Path

from sandfarm_core.records import Shape
from sandfarm_workers.host.disk_copies import copy_disk
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.host.programs import run
from sandfarm_workers.machines.backends.vmm import Vmm

STATE, MEMORY = "state", "memory"
_TRACKED = "tracked"
_ONE_SLOT_MIB, _FIXED_FOR_MORE_SLOTS = 3072, (1, 14, 2)  # Before it, the differences of larger guests were corrupt.


def memory_limit_mib(shape: Shape) -> int:
    """For Firecracker's cgroup, which also pays for the host's and KVM's tables of the guest's pages."""
    return shape.memory_mib + 128 + shape.memory_mib // 128


def load_snapshot(vmm: Vmm, machine: Machine, shape: Shape, snapshot: Path, *, has_reflinks: bool) -> None:
    for name in (STATE, MEMORY):
        vmm.share(snapshot / name, name)
    vmm.launch(shape.cpus, memory_limit_mib(shape), keep_console=False)
    tracks = has_reflinks and (shape.memory_mib <= _ONE_SLOT_MIB or vmm.version >= _FIXED_FOR_MORE_SLOTS)
    with vmm.making_vm():
        vmm.api.load_snapshot(STATE, MEMORY, tracks_writes=tracks)
    if tracks:
        (machine.folder / _TRACKED).mkdir()
        os.link(snapshot / MEMORY, machine.folder / _TRACKED / MEMORY)
    vmm.expose_agent()


def write_snapshot(vmm: Vmm, machine: Machine, shape: Shape, folder: Path) -> None:
    # Never to the names that it was loaded from: other microVMs share those files.
    drafts, earlier = {name: f"new-{name}" for name in (STATE, MEMORY)}, machine.folder / _TRACKED / MEMORY
    # The pages of the new file count against the cgroup too, until they are written out.
    machine.cgroup.limit_memory(memory_limit_mib(shape) + shape.memory_mib)
    try:
        for draft in drafts.values():
            vmm.discard(draft)
        if is_difference := earlier.exists():
            # Firecracker writes the changed pages over what the file has.
            copy_disk(earlier, folder / MEMORY)
            vmm.give(folder / MEMORY, drafts[MEMORY])
            (folder / MEMORY).unlink()
            earlier.unlink()  # first, since any snapshot makes Firecracker forget, whatever becomes of it
        vmm.api.create_snapshot(drafts[STATE], drafts[MEMORY], is_difference=is_difference)
        for name, draft in drafts.items():
            vmm.take(draft, folder / name)
            (folder / name).chmod(0o644)
        if not is_difference:
            run("fallocate", "--dig-holes", folder / MEMORY)  # Most of it is zeros.
        if earlier.parent.exists():
            os.link(folder / MEMORY, earlier)
    finally:
        for draft in drafts.values():
            vmm.discard(draft)
        machine.cgroup.limit_memory(memory_limit_mib(shape))
