"""Forks of the agent that become programs. One waits ready, since a fork costs more than most commands."""

from __future__ import annotations

import fcntl
import gc
import marshal
import os
import signal
import socket
import struct
import termios
from contextlib import suppress

from sandfarm_guest.machine import Machine, write_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    Order = tuple[list[str], dict[str, str], str, int, int, list[int]]  # argv, env, cwd, uid, gid, groups

_MAX_SENT_BYTES = 32 << 10  # A larger order travels in a fork of its own, so that sending never blocks.
_STDIO = struct.Struct("3i")


class Launchers:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._made = 0
        self._spare: tuple[int, str, socket.socket] | None = None

    def launch(self, order: Order, stdio: list[int]) -> tuple[int, str]:
        """Start a program. Returns its pid, and the cgroup that it has to itself."""
        message = marshal.dumps(order)
        if self._spare and len(message) <= _MAX_SENT_BYTES:
            (pid, cgroup, peer), self._spare = self._spare, None
            try:
                with peer:
                    peer.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, _STDIO.pack(*stdio))])
                    os.kill(pid, signal.SIGCONT)  # Root may have stopped everything,
                return pid, cgroup
            except OSError:  # or killed it.
                remove_cgroup(cgroup)
        pid, cgroup = self._fork()
        if pid == 0:
            _become(order, stdio, self._settle_in(cgroup))
        return pid, cgroup

    def keep_spare(self) -> None:
        if self._spare:
            return
        with suppress(OSError):  # The next command says what has run out.
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                pid, cgroup = self._fork()
                if pid == 0:
                    self._await_order(theirs, cgroup)
            self._spare = pid, cgroup, ours

    def _fork(self) -> tuple[int, str]:
        self._made += 1
        name = f"command{self._made}"
        try:
            cgroup = self._machine.make_cgroup(name)
            return os.fork(), cgroup
        except OSError:
            remove_cgroup(f"{self._machine.commands_cgroup}/{name}")
            raise

    def _await_order(self, peer: socket.socket, cgroup: str) -> NoReturn:
        try:
            leave_the_agent([peer.fileno()])
            failure = self._settle_in(cgroup)
            message, fds, *_ = peer.recvmsg(_MAX_SENT_BYTES, socket.CMSG_SPACE(_STDIO.size), socket.MSG_CMSG_CLOEXEC)
            _become(marshal.loads(message), list(_STDIO.unpack(fds[0][2])), failure)
        finally:
            os._exit(126)

    def _settle_in(self, cgroup: str) -> OSError | None:
        """A failure is returned, to be reported once there is somewhere to write it."""
        try:
            signal.set_wakeup_fd(-1)
            write_file(f"{cgroup}/{self._machine.cgroup_entry}", "0")
            write_file("/proc/self/oom_score_adj", "1000")  # The kernel picks any command before the agent.
            os.setpriority(os.PRIO_PROCESS, 0, 0)
            os.setsid()
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would inherit that.
                signal.signal(number, signal.SIG_DFL)
        except OSError as error:
            return error
        return None


def leave_the_agent(kept_fds: list[int]) -> None:
    """For a fork that lasts, which must not keep the agent's pipes and connections open."""
    gc.freeze()  # The agent's objects must never close descriptors whose numbers are in use again.
    signal.set_wakeup_fd(-1)
    first = 3
    for kept in [*sorted(kept_fds), os.sysconf("SC_OPEN_MAX")]:
        os.closerange(first, kept)
        first = kept + 1


def remove_cgroup(cgroup: str) -> bool:
    """Returns False if it still has members."""
    with suppress(OSError):
        os.rmdir(cgroup)
    return not os.path.exists(cgroup)


def _become(order: Order, stdio: list[int], failure: OSError | None) -> NoReturn:
    """A program that cannot start ends as it would in a shell."""
    argv, env, cwd, uid, gid, groups = order
    status = 126
    try:
        for target, source in enumerate(stdio):
            os.dup2(source, target)
        if failure:
            raise failure
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
        os.chdir(cwd)
        os.execve(_find(argv[0], env["PATH"]), argv, env)
    except OSError as error:
        if isinstance(error, FileNotFoundError):
            status = 127
        os.write(2, os.fsencode(f"sandfarm: cannot run {argv[0]}: {error.strerror}\n"))
    finally:
        os._exit(status)


def _find(name: str, search_path: str) -> str:
    """`os.execvpe` would do, but each page that it touches has to be copied first."""
    if "/" in name:
        return name
    paths = [f"{folder or '.'}/{name}" for folder in search_path.split(":")]
    for path in paths:
        if os.access(path, os.X_OK) and not os.access(f"{path}/", os.F_OK):
            return path
    return next(filter(os.path.isfile, paths), "")  # Executing it gives the right error.
