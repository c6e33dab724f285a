"""What the sandbox uses, as far as its host cannot see it."""

from __future__ import annotations

import os

from sandfarm_guest.machine import MicroVM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandfarm_guest.machine import Machine
    from sandfarm_guest.protocol import Message


def measure_usage(machine: Machine) -> Message:
    disk = os.statvfs("/")  # An overlay reports the file system of its upper layer.
    used_blocks = disk.f_blocks - disk.f_bfree
    usage = {"disk_used": used_blocks * disk.f_frsize, "disk_total": (used_blocks + disk.f_bavail) * disk.f_frsize}
    return usage | _memory() if isinstance(machine, MicroVM) else usage  # A container's meminfo is its host's.


def _memory() -> dict[str, int]:
    with open("/proc/meminfo") as rows:
        sizes = {row.partition(":")[0]: int(row.split()[1]) << 10 for row in rows}
    cache = sizes["Active(file)"] + sizes["Inactive(file)"]
    used = sizes["MemTotal"] - sizes["MemFree"] - cache - sizes["SReclaimable"]
    return {"memory_used": max(0, used), "memory_cache": cache}
