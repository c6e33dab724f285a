"""The worker's handle on one life of the egress proxy."""

import math
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

import msgspec

from sandfarm_core.errors import HostError
from sandfarm_workers.network.proxy import control
from sandfarm_workers.network.proxy.control import Reply, Request, Start, Surroundings

MODULE = "sandfarm_workers.network.proxy.main"


class ProxyProcess:
    def __init__(self, start: Start) -> None:
        self.described_at = -math.inf
        self._surroundings: Surroundings | None = None
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        env = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_", "SSL_CERT_"))}
        with theirs:
            argv = [sys.executable, "-P", "-m", MODULE]
            self._process = subprocess.Popen(argv, stdin=theirs.fileno(), env=env, start_new_session=True)
        self._socket.settimeout(60 * start.time_scale)
        self.ask(start)
        self._socket.settimeout(15 * start.time_scale)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def describe(self, surroundings: Surroundings) -> None:
        if surroundings != self._surroundings:  # Telling it empties its DNS cache.
            self.ask(surroundings)
        self._surroundings, self.described_at = surroundings, time.monotonic()

    def ask(self, request: Request | Start, sockets: Sequence[socket.socket] = ()) -> Reply:
        """A proxy that does not confirm is killed, since it may be enforcing an old policy."""
        with self._lock:
            try:
                control.send(self._socket, request, sockets)
                reply: Reply = control.receive(self._socket, Reply)[0]
            except (OSError, msgspec.DecodeError) as error:
                self.stop()
                raise HostError(f"the egress proxy failed: {error}") from None
        return reply

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()
