"""Control groups on v1, v2 and hybrid hosts. A machine's cgroup limits it, meters it, and lists its processes."""

import errno
import functools
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from sandfarm_core.errors import HostError
from sandfarm_core.states import Isolation
from sandfarm_workers.host import linux

ROOT = Path("/sys/fs/cgroup")
CONTROLLERS = ("cpu", "memory", "pids")
# What a container may read of its memory, by the names of v2, and the files of v1 that serve as well.
MEMORY_FILES = {
    "memory.events": "memory.oom_control",
    "memory.current": "memory.usage_in_bytes",
    "memory.stat": "memory.stat",
}
_CPU_PERIOD_US = 100_000


@functools.cache
def is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def missing_controllers() -> list[str]:
    if is_v2():
        return sorted(set(CONTROLLERS) - set((ROOT / "cgroup.controllers").read_text().split()))
    return [name for name in CONTROLLERS if not (ROOT / name / "cgroup.procs").exists()]


@functools.cache
def unified_root() -> Path | None:
    """Where the v2 hierarchy is mounted. A hybrid host has it beside the v1 ones, without controllers."""
    return next((path for path in (ROOT, ROOT / "unified") if (path / "cgroup.controllers").exists()), None)


class Cgroup:
    def __init__(self, name: str, spare_unified_root: Path) -> None:
        """`spare_unified_root` is where the farm mounts the v2 hierarchy if the host has only v1."""
        self.name = name
        self._spare_unified_root = spare_unified_root
        self.unified = (unified_root() or spare_unified_root) / name

    def child(self, name: str) -> "Cgroup":
        return Cgroup(f"{self.name}/{name}", self._spare_unified_root)

    @property
    def cpu_members(self) -> Path:
        """Lists the processes to which its limit of CPU time applies."""
        return self._file("cpu.stat").with_name("cgroup.procs")

    def memory_file(self, name: str) -> Path:
        return self._file(name if is_v2() else MEMORY_FILES[name])

    def cpu_seconds(self, isolation: Isolation) -> float:
        """A container is in the v2 hierarchy on any host, and that counts time even without the CPU controller."""
        if is_v2() or isolation is Isolation.CONTAINER:
            return _counters(self.unified / "cpu.stat")["usage_usec"] / 1e6
        # On v1, Firecracker joins no cgroup that counts. It is one process all its life, and the kernel counts that.
        statuses = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self.pids())
        return sum(int(fields[11]) + int(fields[12]) for fields in statuses) / os.sysconf("SC_CLK_TCK")

    def memory_bytes(self) -> tuple[int, int]:
        """What a container holds, and the cache of files that the kernel can take back. Shared memory is not cache."""
        cache = self._memory_sum(v2=("active_file", "inactive_file"), v1=("total_active_file", "total_inactive_file"))
        return max(0, int(self.memory_file("memory.current").read_text()) - cache), cache

    def unflushed_bytes(self) -> int:
        try:
            return self._memory_sum(v2=("file_dirty", "file_writeback"), v1=("total_dirty", "total_writeback"))
        except OSError:  # It has just gone.
            return 0

    def _memory_sum(self, *, v2: tuple[str, ...], v1: tuple[str, ...]) -> int:
        counters = _counters(self._file("memory.stat"))
        return sum(counters[name] for name in (v2 if is_v2() else v1))

    def create(self, cpus: int, memory_mib: int, processes: int) -> dict[str, str]:
        """Make the cgroup with these limits and no swap. Returns the files that were written."""
        memory, quota = str(memory_mib << 20), cpus * _CPU_PERIOD_US
        if is_v2():
            self.unified.parent.mkdir(exist_ok=True)
            for parent in (ROOT, self.unified.parent):
                enable_controllers(parent)
            limits = {"cpu.max": f"{quota} {_CPU_PERIOD_US}", "memory.max": memory}
            swap_file, swap = "memory.swap.max", "0"
        else:
            limits = {"cpu.cfs_quota_us": str(quota), "memory.limit_in_bytes": memory}
            swap_file, swap = "memory.memsw.limit_in_bytes", memory
        limits["pids.max"] = str(processes)
        for name, value in limits.items():
            (file := self._file(name)).parent.mkdir(parents=True, exist_ok=True)
            linux.write_setting(file, value)
        with suppress(FileNotFoundError):  # The kernel does not account for swap.
            linux.write_setting(self._file(swap_file), swap)
        return limits

    def admit(self, pid: int) -> None:
        """Make the cgroup without limits, and move a process there so that it can be found again.

        It leaves the worker's cgroups in every hierarchy, or it would be ended with the worker's container.
        """
        own = self._file("pids.max").parent
        own.mkdir(parents=True, exist_ok=True)
        for members in [*([] if is_v2() else ROOT.glob("*/cgroup.procs")), own / "cgroup.procs"]:
            members.write_text(str(pid))

    def limit_memory(self, memory_mib: int) -> None:
        if is_v2():
            self._file("memory.max").write_text(str(memory_mib << 20))
            return
        files = [self._file("memory.limit_in_bytes"), self._file("memory.memsw.limit_in_bytes")]
        is_rising = memory_mib << 20 > int(files[0].read_text())
        for file in filter(Path.exists, files[::-1] if is_rising else files):  # The second is never the lower.
            file.write_text(str(memory_mib << 20))

    def begin_freezing(self) -> None:
        (self.unified / "cgroup.freeze").write_text("1")

    def freeze(self, timeout_s: float) -> None:
        """Return once no process runs, or is within a system call."""
        self.begin_freezing()
        deadline = time.monotonic() + timeout_s
        while "frozen 1" not in (self.unified / "cgroup.events").read_text():
            if time.monotonic() > deadline:
                raise HostError("some of its processes cannot be frozen")
            time.sleep(0.002)

    def thaw(self) -> None:
        (self.unified / "cgroup.freeze").write_text("0")

    def pids(self) -> list[int]:
        """With those in cgroups below this one, into which root in a container can move its processes.

        One that is outside our PID namespace, as KVM's kernel threads are for a worker in a container, is listed as 0.
        To `kill`, that would mean the worker's own process group.
        """
        files = [f"{folder}/cgroup.procs" for folder, _, _ in os.walk(self._members.parent)]
        return [int(pid) for file in files for pid in _read(file).split() if pid != "0"]

    def is_populated(self) -> bool:
        if is_v2():
            return self.has_threads()
        return bool(set(_read(self._members).split()) - {"0"} or self.pids())

    def has_threads(self) -> bool:
        """In the v2 hierarchy, which on a v1 host only containers join."""
        return "populated 1" in _read(f"{self.unified}/cgroup.events")

    def kill(self, timeout_s: float) -> None:
        """End every process. A machine's first process is the init of a PID namespace, and takes the rest along."""
        deadline = time.monotonic() + timeout_s
        while self.is_populated():
            pids = self.pids()
            if time.monotonic() > deadline:
                raise HostError(f"processes in the cgroup {self.name} survive SIGKILL: {pids[:5]}")
            with suppress(OSError):  # Linux has it from 5.14 on.
                (self.unified / "cgroup.kill").write_text("1")
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            if pids:
                linux.ends_within(pids[0], 0.1)
            else:
                time.sleep(0.002)

    def remove(self, timeout_s: float) -> None:
        """Remove the cgroup and those below it from every hierarchy: runc joins more than we limit."""
        deadline = time.monotonic() + timeout_s
        others = [] if is_v2() else [hierarchy / self.name for hierarchy in ROOT.iterdir()]
        # Others would wait while the kernel lets go of a memory cgroup, which takes longer the more mounts there are.
        others.sort(key=lambda top: top.is_relative_to(ROOT / "memory"))
        for top in filter(os.path.isdir, [self.unified, *others]):
            if _remove_if_idle(str(top)):  # Most have none below them.
                continue
            for folder, _, _ in os.walk(top, topdown=False):
                while not _remove_if_idle(folder):
                    if time.monotonic() > deadline:
                        raise HostError(f"the cgroup {folder} stays busy")
                    time.sleep(0.002)

    @functools.cached_property
    def _members(self) -> Path:
        """Read every second, for every machine."""
        return self._file("pids.max").with_name("cgroup.procs")

    def _file(self, name: str) -> Path:
        return ROOT.joinpath("" if is_v2() else name.partition(".")[0], self.name, name)


def _read(path: Path | str) -> str:
    try:
        with open(path, "rb", 0) as file:
            return file.read().decode()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP):  # removed, or a cgroup of threads
            return ""
        raise


def _counters(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}


def enable_controllers(folder: Path, names: tuple[str, ...] = CONTROLLERS) -> None:
    control = folder / "cgroup.subtree_control"
    if missing := set(names) - set(control.read_text().split()):
        control.write_text(" ".join(f"+{name}" for name in missing))


def _remove_if_idle(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True
