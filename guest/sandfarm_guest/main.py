"""The agent's entry point. Arguments: `container RESOLVER CPUS MEMORY_MIB`, or `microvm RESOLVER MAX_PROCESSES`."""

# ruff: noqa: E402
import gc

gc.disable()  # Loading makes no garbage, and looking for it would take a tenth of the start.

import os
import sys

from sandfarm_guest.agent import Agent
from sandfarm_guest.light import socket, suppress
from sandfarm_guest.network.offline import set_offline
from sandfarm_guest.size.calls import Calls
from sandfarm_guest.size.figures import Figures
from sandfarm_guest.size.files import LiveFile
from sandfarm_guest.system.loop import Loop
from sandfarm_guest.system.machine import Container, MicroVM, cover, write_file

HOSTNAME = "sandbox"
_STARTED_BEFORE = "user.sandfarm.started"  # An attribute of the root folder stays with the disk, and out of a build.


def main() -> None:
    gc.freeze()
    gc.enable()
    kind, resolver = sys.argv[1:3]
    os.umask(0o022)
    socket.sethostname(HOSTNAME)
    loop, numbers = Loop(), map(int, sys.argv[3:])
    if kind == "microvm":
        from sandfarm_guest.system.drives import Drives

        Agent(loop, MicroVM(*numbers), [], Drives(lambda: _settle_in(resolver))).run()
    else:
        _settle_in(resolver)
        Agent(loop, Container(), _show_size(loop, *numbers)).run()


def _settle_in(resolver: str) -> None:
    with suppress(OSError):  # Whatever was done to the disk, the sandbox must start.
        _write_network_files_once(resolver)
    set_offline(True)  # now, so that the usual claim has nothing to write


def _write_network_files_once(resolver: str) -> None:
    """A disk that starts again keeps its user's edits."""
    with suppress(OSError):
        os.getxattr("/", _STARTED_BEFORE)
        return
    os.makedirs("/etc", exist_ok=True)
    for path, text in {
        "/etc/hostname": f"{HOSTNAME}\n",
        "/etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {HOSTNAME}\n::1 localhost\n",
        "/etc/resolv.conf": f"nameserver {resolver}\noptions timeout:2 attempts:1\n",
    }.items():
        with suppress(OSError):
            os.unlink(path)  # often a link that leads nowhere
        with suppress(OSError):
            write_file(path, text)
    os.setxattr("/", _STARTED_BEFORE, b"1")


def _show_size(loop: Loop, cpus: int, memory_mib: int) -> list[LiveFile]:
    figures = Figures(cpus, memory_mib)
    Calls(loop, figures)
    cover("/sys/devices/system/cpu/online", figures.online())
    cover("/proc/cpuinfo", figures.cpuinfo())
    return [LiveFile(loop, "/proc/meminfo", figures.meminfo), LiveFile(loop, "/proc/stat", figures.stat)]
