"""Measuring a command's time, and the memory of a farm's services meanwhile."""

import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from bench.trials import InvalidTrial
from sandfarm_cli.hosting.embedded.state import StateFolder
from sandfarm_workers.network.proxy_keeper import MODULE as PROXY

_PROGRAMS = {"API": b"gunicorn", "Redis": b"redis-server", "Scheduler": b"\0scheduler", "Worker": b"\0worker"}


def time_command(argv: Sequence[str], env: Mapping[str, str] | None = None) -> float:
    started = time.perf_counter()
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    elapsed = time.perf_counter() - started
    if done.returncode:
        raise InvalidTrial(f"exit code {done.returncode}\n{done.stderr[-2000:]}")
    return elapsed


class MemoryWatch:
    """Resident MiB of the API, summed over its processes, and of Redis: before a `with` block, and at most in it."""

    def __init__(self, farm: Path) -> None:
        self._pids = {name: role_processes(farm, name) for name in ("API", "Redis")}
        self.before = self.peak = self._read()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()

    def _watch(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._finished.wait(0.05)
            self.peak = {name: max(now, self.peak[name]) for name, now in self._read().items()}

    def _read(self) -> dict[str, float]:
        return {name: sum(map(resident_mib, pids)) for name, pids in self._pids.items()}


class ProxyMemory:
    """Resident MiB of the egress proxy: when this is made, and the kernel's record of its peak since."""

    def __init__(self, farm: Path) -> None:
        for pid in farm_processes(farm):
            with suppress(OSError):  # It has just ended.
                if PROXY.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                    self._process = Path(f"/proc/{pid}")
        (self._process / "clear_refs").write_text("5")  # resets the peak
        self.before_mib = self.peak_mib()

    def peak_mib(self) -> float:
        return field_mib(self._process / "status", "VmHWM")


def cpu_seconds(pid: int) -> float:
    """Of all its threads, also those that have ended."""
    return time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid(3) would name


def field_mib(file: Path, name: str) -> float:
    """Read a line such as `Pss: 12 kB`."""
    return int(file.read_text().partition(f"\n{name}:")[2].split()[0]) / 1024


def role_processes(farm: Path, role: str) -> list[int]:
    """Its own process, and then that one's children."""
    supervisor = StateFolder(farm).supervisor_pid()
    assert supervisor
    (pid,) = [pid for pid in _children(supervisor) if _PROGRAMS[role] in Path(f"/proc/{pid}/cmdline").read_bytes()]
    return [pid, *_children(pid)]


def farm_processes(farm: Path) -> set[int]:
    """An embedded farm's supervisor, and all that descends from it."""
    supervisor = StateFolder(farm).supervisor_pid()
    assert supervisor
    return with_descendants(supervisor)


def with_descendants(ancestor: int) -> set[int]:
    found = [ancestor]
    for pid in found:
        found.extend(_children(pid))
    return set(found)


def _children(parent: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # It has just ended.
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == parent:
                found.append(int(stat.parent.name))
    return found


def resident_mib(pid: int) -> float:
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / (1 << 20)
    except OSError:  # such as the child in which Redis rewrote its log
        return 0
