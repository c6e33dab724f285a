"""The agent's entry point. Arguments: `container RESOLVER`, or `microvm RESOLVER MAX_PROCESSES`."""

from __future__ import annotations

import os
import sys

from sandfarm_guest.agent import Agent
from sandfarm_guest.light import socket, suppress
from sandfarm_guest.machine import Container, MicroVM, write_file

HOSTNAME = "sandbox"
_STARTED_BEFORE = "user.sandfarm.started"  # An attribute of the root folder stays with the disk, and out of a build.


def main() -> None:
    kind, resolver = sys.argv[1:3]
    os.umask(0o022)
    socket.sethostname(HOSTNAME)
    with suppress(OSError):  # Whatever was done to the disk, the sandbox must start.
        _write_network_files_once(resolver)
    Agent(MicroVM(int(sys.argv[3])) if kind == "microvm" else Container()).run()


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
