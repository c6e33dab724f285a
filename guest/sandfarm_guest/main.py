"""The agent's entry point. Arguments: `container RESOLVER`, or `microvm RESOLVER MAX_PROCESSES`."""

from __future__ import annotations

import os
import socket
import sys
import warnings  # noqa: F401  os.execvpe imports it, which every command would otherwise pay for.
from contextlib import suppress

from sandfarm_guest.agent import Agent
from sandfarm_guest.machine import Container, MicroVM, write_file

HOSTNAME = "sandbox"


def main() -> None:
    kind, resolver = sys.argv[1:3]
    os.umask(0o022)
    socket.sethostname(HOSTNAME)
    os.makedirs("/etc", exist_ok=True)
    for path, text in {
        "/etc/hostname": f"{HOSTNAME}\n",
        "/etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {HOSTNAME}\n::1 localhost\n",
        "/etc/resolv.conf": f"nameserver {resolver}\noptions timeout:2 attempts:1\n",
    }.items():
        with suppress(FileNotFoundError):
            os.unlink(path)  # often a link that leads nowhere
        write_file(path, text)
    Agent(MicroVM(int(sys.argv[3])) if kind == "microvm" else Container()).run()
