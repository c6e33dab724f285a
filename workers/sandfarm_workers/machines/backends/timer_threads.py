"""Puts the kernel thread that serves a microVM's timer, the PIT, under that microVM's limit of CPU time.

KVM names it after the VMM's PID as the VMM sees it, which is 1 in every jail. So it is told by its own PID instead: it
is the only such thread that the kernel has started while the VM was being made.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import structlog

log = structlog.get_logger()

PROC = Path("/proc")
_KTHREADD = "2"
_one_at_a_time = threading.Lock()


def are_visible(proc: Path = PROC) -> bool:
    """Kernel threads are only in the host's own PID namespace."""
    try:
        return (proc / _KTHREADD / "comm").read_text() == "kthreadd\n"
    except OSError:
        return False


@contextmanager
def confining(members: Path, most_wait_s: float, proc: Path = PROC) -> Iterator[None]:
    """For a block that makes one VM. `members` is the `cgroup.procs` that is to have its thread."""
    if not are_visible(proc):
        yield
        return
    has_turn = _one_at_a_time.acquire(timeout=most_wait_s)  # A VMM that hangs must not keep the others from starting.
    try:
        before = _last_pid(proc)
        yield
        after = _last_pid(proc)
        wraps_at = int((proc / "sys/kernel/pid_max").read_text()) if after < before else after + 1
        pids = chain(range(before + 1, wraps_at), range(1, after + 1) if after < before else ())
        found = [pid for pid in pids if _is_unconfined_timer(proc / str(pid))]
        # A guess could charge it to another tenant, whose cgroup could then not be removed.
        if len(found) != 1:
            log.warning("a microVM's timer thread could not be told from others, and has no limit", found=len(found))
            return
        try:
            members.write_text(str(found[0]))
        except OSError as error:
            log.warning("a microVM's timer thread could not be moved, and has no limit", error=str(error))
    finally:
        if has_turn:
            _one_at_a_time.release()


def _last_pid(proc: Path) -> int:
    return int((proc / "loadavg").read_text().split()[-1])


def _is_unconfined_timer(process: Path) -> bool:
    with suppress(OSError):  # Most have ended.
        name, _, fields = (process / "stat").read_text(errors="replace").partition("(")[2].rpartition(")")
        if name.startswith("kvm-pit/") and fields.split()[1] == _KTHREADD:
            return all(line.endswith((":/", "/..")) for line in (process / "cgroup").read_text().splitlines())
    return False
