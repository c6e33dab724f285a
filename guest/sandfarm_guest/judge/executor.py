"""Runs confined processes through the zygote, and holds them to their time."""

from __future__ import annotations

import json
import marshal
import os
import select
import shutil
import socket
import stat
import sys
import time
from contextlib import ExitStack, suppress

from sandfarm_guest.machine import Container, Machine, MicroVM, read_counter, write_file
from sandfarm_guest.protocol import tools_python

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FIRST_UID = 60000  # A candidate has this one, and its tester the next.
_TICK_S = 0.05
_MAX_EVENT_BYTES = _MAX_FILE_BYTES = 32 << 20
# Makes this package importable in another Python without showing it the rest of the tools' library.
_START_ZYGOTE = """
import sys
sys.modules["sandfarm_guest"] = package = type(sys)("sandfarm_guest")
package.__path__ = [sys.argv.pop()]
from sandfarm_guest.judge.zygote import main
main()
"""


class FarmFault(Exception):
    """The sample could not be judged, through no fault of its own."""


class Limit:
    """CPU time is limited. So is CPU time plus sleep, more loosely: waiting for a busy host counts as neither."""

    def __init__(self, cpu_s: float, with_sleep_s: float | None = None) -> None:
        self.cpu_s = cpu_s
        self.with_sleep_s = with_sleep_s or 2 * cpu_s + 1
        self.wall_s = 20 * cpu_s + 30


class Process:
    """What to run, and afterwards what it did."""

    def __init__(self, request: dict[str, Any], stdin: bytes = b"", keep_bytes: int = 4096) -> None:
        self.request = request
        self.nonce = request.setdefault("nonce", os.urandom(16).hex())
        self.stdin = stdin
        self.keep_bytes = keep_bytes
        self.wanted_files: list[str] = []
        self.stdout, self.stderr, self.control = bytearray(), bytearray(), bytearray()
        self.files: dict[str, bytes] = {}
        self.overflowed = self.timed_out = self.ran_out_of_memory = False
        self.exit_code = 0  # negative for a signal
        self.cpu_s = self.wall_s = 0.0

    @property
    def setup_fault(self) -> str | None:
        """Only the first event can say so. It precedes the candidate, which might like to dodge a failure."""
        name, value = next(iter(self.events()), (None, None))
        return str(value) if name == "unjudgeable" else None

    def events(self) -> list[tuple[str, Any]]:
        prefix, found = f"{self.nonce} ".encode(), []
        for line in self.control.split(b"\n"):
            if line.startswith(prefix):
                with suppress(TypeError, ValueError, RecursionError):
                    name, value = json.loads(line[len(prefix) :])
                    found.append((str(name), value))
        return found


class Executor:
    def __init__(self, memory_mib: int) -> None:
        self._scratch_mib = memory_mib // 4
        write_file("/proc/self/oom_score_adj", "100")  # after the samples, before the agent
        with open("/proc/self/cgroup") as file:
            command_id = next(line for line in file if line.startswith("0::")).strip().rpartition("/")[2]
        self._cgroup = f"{Machine.commands_cgroup}/{command_id}"
        self._memory_events = next(filter(os.path.exists, (Container.memory_events, MicroVM.memory_events)))
        python = shutil.which("python3")
        self.has_python = python is not None
        package = os.path.dirname(os.path.dirname(__file__))
        argv = [*([python, "-sB"] if python else tools_python()), "-c", _START_ZYGOTE, package]
        env = {**os.environ, "HOME": "/tmp", "USER": "sample", "LOGNAME": "sample", "OPENBLAS_NUM_THREADS": "1"}
        self._zygote, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            # Python sets its streams up for what they are at its start: the zygote's must not look seekable.
            actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
            os.posix_spawn(argv[0], argv, env, file_actions=actions)
        self._oom_kills = self._count_oom_kills()
        self._receive()

    def run(self, limit: Limit, lead: Process, partner: Process | None = None) -> None:
        """Run a process to its end, perhaps with a partner to which it has a socket."""
        self._oom_kills, started_us = self._count_oom_kills(), self._cpu_us()
        started_at = time.monotonic()
        processes = [lead, partner] if partner else [lead]
        with ExitStack() as cleanup:
            sinks: dict[int, tuple[Process, bytearray]] = {}
            peers = [[end.detach()] for end in socket.socketpair()] if partner else [[]]
            started = [self._spawn(process, n, peers[n], sinks, cleanup) for n, process in enumerate(processes)]
            ended = os.pidfd_open(started[0][1])
            cleanup.callback(os.close, ended)
            lead.timed_out = not self._watch(limit, started_us, ended, sinks)
            for process, (init, child, _) in zip(processes, started, strict=True):
                self._zygote.send(b"end %d %d" % (init, child))
                process.exit_code = os.waitstatus_to_exitcode(int(self._receive()))
            for fd, sink in sinks.items():
                while _drain(fd, *sink):
                    pass
            lead.files = _read_files(started[0][2], lead.wanted_files)
        lead.cpu_s, lead.wall_s = (self._cpu_us() - started_us) / 1e6, time.monotonic() - started_at
        lead.ran_out_of_memory = self._count_oom_kills() > self._oom_kills

    def _spawn(
        self,
        process: Process,
        slot: int,
        peer: list[int],
        sinks: dict[int, tuple[Process, bytearray]],
        cleanup: ExitStack,
    ) -> tuple[int, int, int]:
        """Returns the pids of the namespace's init and of the process, and its scratch folder."""
        uid = _FIRST_UID + slot
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        control, their_control = socket.socketpair()
        cleanup.enter_context(control)
        for fd in (stdout, stderr):
            cleanup.callback(os.close, fd)
            os.fchown(fd, uid, uid)
        inputs = [_memory_file(marshal.dumps(process.request, 4)), _memory_file(process.stdin)]
        theirs = [*inputs, their_stdout, their_stderr, their_control.detach(), *peer]
        socket.send_fds(self._zygote, [b"start %d %d" % (uid, self._scratch_mib)], theirs)
        for fd in theirs:
            os.close(fd)
        init, child = map(int, self._receive().split())
        _, scratch, _, _ = socket.recv_fds(control, 1, 1)
        if not scratch:
            self._zygote.send(b"end %d %d" % (init, child))
            self._receive()
            raise FarmFault(f"the sample could not be set up: {os.read(stderr, 65536)[-300:].decode(errors='replace')}")
        cleanup.callback(os.close, scratch[0])
        for fd, sink in {stdout: process.stdout, stderr: process.stderr, control.fileno(): process.control}.items():
            os.set_blocking(fd, False)
            sinks[fd] = (process, sink)
        return init, child, scratch[0]

    def _watch(self, limit: Limit, started_us: int, ended: int, sinks: dict[int, tuple[Process, bytearray]]) -> bool:
        """Collect output. Returns whether the lead ended within its limit."""
        poll = select.poll()
        for fd in (ended, *sinks):
            poll.register(fd, select.POLLIN)
        started = checked = time.monotonic()
        asleep_s = 0.0
        while True:
            for fd, _ in poll.poll(_TICK_S * 1000):
                if fd == ended:
                    return True
                if _drain(fd, *sinks[fd]) is None:
                    poll.unregister(fd)
            now = time.monotonic()
            if now - checked >= _TICK_S:
                asleep_s += 0 if self._is_any_runnable() else min(now - checked, 2 * _TICK_S)
                cpu_s, checked = (self._cpu_us() - started_us) / 1e6, now
                if cpu_s > limit.cpu_s or cpu_s + asleep_s > limit.with_sleep_s or now - started > limit.wall_s:
                    return False

    def _is_any_runnable(self) -> bool:
        with open(f"{self._cgroup}/cgroup.threads") as file:
            threads = set(map(int, file)) - {os.getpid()}
        for thread in threads:
            with suppress(OSError), open(f"/proc/{thread}/stat", "rb") as status:
                if status.read().rpartition(b") ")[2][:1] in (b"R", b"D"):
                    return True
        return False

    def _receive(self) -> bytes:
        with suppress(ConnectionError):
            if message := self._zygote.recv(64):
                return message
        # As a shell would: the agent then says that memory ran out.
        sys.exit(137 if self._count_oom_kills() > self._oom_kills else "the template's python3 could not serve samples")

    def _cpu_us(self) -> int:
        return read_counter(f"{self._cgroup}/cpu.stat", "usage_usec")

    def _count_oom_kills(self) -> int:
        return read_counter(self._memory_events, "oom_kill")


def _memory_file(data: bytes) -> int:
    fd = os.memfd_create("input")
    with open(fd, "wb", closefd=False) as file:
        file.write(data)
        file.seek(0)
    return fd


def _drain(fd: int, process: Process, sink: bytearray) -> bool | None:
    """Read once, within bounds: the start of stdout and the end of stderr. None means that it has closed."""
    try:
        data = os.read(fd, 65536)
    except BlockingIOError:
        return False
    except ConnectionError:
        return None
    sink += data
    limit = _MAX_EVENT_BYTES if sink is process.control else process.keep_bytes
    if len(sink) > limit:
        process.overflowed |= sink is process.stdout
        del sink[slice(-limit) if sink is process.stderr else slice(limit, None)]
    return True if data else None


def _read_files(scratch: int, paths: list[str]) -> dict[str, bytes]:
    """Read regular files of a scratch folder, whose links root must not follow."""
    files: dict[str, bytes] = {}
    for path in paths:
        with suppress(OSError), ExitStack() as cleanup:
            fd = scratch
            for name in path.split("/"):
                fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd)
                cleanup.callback(os.close, fd)
            status = os.fstat(fd)
            if stat.S_ISREG(status.st_mode) and status.st_size + sum(map(len, files.values())) <= _MAX_FILE_BYTES:
                files[path] = os.read(fd, status.st_size)
    return files
