"""What a machine uses, by its host's own account: cgroups of v1, v2 and hybrid hosts."""

import os
from pathlib import Path

from sandfarm_core.states import Isolation
from sandfarm_workers import cgroups
from sandfarm_workers.cgroups import Cgroup


def cpu_seconds(cgroup: Cgroup, isolation: Isolation) -> float:
    """A container is in the v2 hierarchy on any host, and that counts time even without the CPU controller."""
    if cgroups.is_v2() or isolation is Isolation.CONTAINER:
        return _counters(cgroup.unified / "cpu.stat")["usage_usec"] / 1e6
    # On v1, Firecracker joins no cgroup that counts. It is one process for all of its life, and the kernel counts that.
    pids = (cgroups.ROOT / "pids" / cgroup.name / "cgroup.procs").read_text().split()
    statuses = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(fields[11]) + int(fields[12]) for fields in statuses) / os.sysconf("SC_CLK_TCK")


def memory_bytes(cgroup: Cgroup) -> tuple[int, int]:
    """What a container holds, and the cache of files that the kernel can take back. Shared memory is not cache."""
    if cgroups.is_v2():
        folder, total_file, prefix = cgroup.unified, "memory.current", ""
    else:
        folder, total_file, prefix = cgroups.ROOT / "memory" / cgroup.name, "memory.usage_in_bytes", "total_"
    counters = _counters(folder / "memory.stat")
    cache = counters[f"{prefix}active_file"] + counters[f"{prefix}inactive_file"]
    return max(0, int((folder / total_file).read_text()) - cache), cache


def _counters(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
