"""Starts a program in a cgroup of its own, which its descendants cannot leave by forking or by `setsid`."""

from __future__ import annotations

import fcntl
import os
import signal
import termios
from contextlib import suppress

from sandfarm_guest.machine import Machine, write_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandfarm_guest.accounts import Account
    from sandfarm_guest.loop import Loop


class Program:
    def __init__(self, argv: list[str], env: dict[str, str], cwd: str, account: Account) -> None:
        self.argv = argv
        self.env = env
        self.cwd = cwd
        self.account = account


class ProcessTree:
    def __init__(self, loop: Loop, machine: Machine, name: str, program: Program, stdio: list[int]) -> None:
        self._loop = loop
        self._cgroup = f"{machine.commands_cgroup}/{name}"
        try:
            machine.make_cgroup(name)
            self.pid = os.fork()
        except OSError:
            self.remove_if_empty()
            raise
        if self.pid == 0:
            _execute(program, stdio, f"{self._cgroup}/{machine.cgroup_entry}")

    def signal_group(self, number: int) -> None:
        try:
            os.killpg(self.pid, number)
        except ProcessLookupError:  # It has not reached setsid yet.
            os.kill(self.pid, number)

    def kill(self) -> None:
        """End every process. Frozen first, none can fork away or run another instruction."""
        with suppress(OSError):
            write_file(f"{self._cgroup}/cgroup.freeze", "1")
        self.signal_group(signal.SIGKILL)
        self._kill_members()

    def _kill_members(self) -> None:
        with suppress(FileNotFoundError), open(f"{self._cgroup}/cgroup.threads") as file:
            threads = [int(line) for line in file]
            for thread in threads:
                with suppress(ProcessLookupError):
                    os.kill(thread, signal.SIGKILL)
            if threads:  # A fork that was under way adds one more.
                self._loop.call_later(0.02, self._kill_members)

    def remove_if_empty(self) -> bool:
        with suppress(OSError):
            os.rmdir(self._cgroup)
        return not os.path.exists(self._cgroup)


def _execute(program: Program, stdio: list[int], cgroup_entry: str) -> None:
    """Run in the child, and never return. A program that cannot start ends as it would in a shell."""
    status = 126
    try:
        signal.set_wakeup_fd(-1)
        for target, source in enumerate(stdio):
            os.dup2(source, target)
        write_file(cgroup_entry, "0")
        write_file("/proc/self/oom_score_adj", "1000")  # The kernel picks any command before the agent.
        os.setpriority(os.PRIO_PROCESS, 0, 0)
        os.setsid()
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would inherit that.
            signal.signal(number, signal.SIG_DFL)
        program.account.become()
        os.chdir(program.cwd)
        os.execvpe(program.argv[0], program.argv, program.env)
    except OSError as error:
        if isinstance(error, FileNotFoundError):
            status = 127
        os.write(2, os.fsencode(f"sandfarm: cannot run {program.argv[0]}: {error.strerror}\n"))
    finally:
        os._exit(status)
