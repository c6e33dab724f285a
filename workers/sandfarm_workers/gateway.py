"""The host gateway: joins a connection from the API to a sandbox's agent, given a signed ticket.

The caller sends the ticket and a newline, and reads `OK` or `NO reason`; after `OK`, bytes pass both ways.
It runs as a process of its own, as `nobody`, confined to the folder of agent sockets.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sandfarm_core.errors import RequestError
from sandfarm_core.guest_link import read_line
from sandfarm_core.states import Isolation
from sandfarm_core.tokens import TicketChecker
from sandfarm_workers import linux
from sandfarm_workers.agent import dial
from sandfarm_workers.machines import socket_name

_NOBODY = 65534
_MAX_CONNECTIONS, _MAX_CONNECTIONS_PER_SANDBOX = 4096, 512
_MAX_TICKET_BYTES = 1024
_HANDSHAKE_S = 10
_BUFFER_BYTES = 256 << 10


class GatewayProcess:
    """The worker's handle. The worker keeps the listening socket, so callers wait through a restart."""

    def __init__(self, listener: socket.socket, folder: Path, isolation: Isolation, key: str, host_id: str) -> None:
        self._fd = listener.fileno()
        self._argv = [sys.executable, "-P", "-m", __name__, str(self._fd), str(folder), isolation, key, host_id]
        self._process: subprocess.Popen[bytes] | None = None

    def keep_running(self) -> None:
        if self._process is None or self._process.poll() is not None:
            env = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_"))}
            self._process = subprocess.Popen(
                self._argv, stdin=subprocess.PIPE, pass_fds=[self._fd], env=env, start_new_session=True
            )

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()


class Gateway:
    def __init__(self, tickets: TicketChecker, isolation: Isolation) -> None:
        self._tickets = tickets
        self._isolation = isolation
        self._slots = threading.Semaphore(_MAX_CONNECTIONS)
        self._lock = threading.Lock()
        self._open: Counter[str] = Counter()

    def serve(self, listener: socket.socket) -> None:
        while True:
            self._slots.acquire()
            try:
                threading.Thread(target=self._handle, args=(listener.accept()[0],), daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads
                self._slots.release()
                time.sleep(0.1)

    @contextmanager
    def _counted(self, name: str) -> Iterator[None]:
        with self._lock:
            if self._open[name] >= _MAX_CONNECTIONS_PER_SANDBOX:
                raise ConnectionRefusedError(f"the sandbox has {_MAX_CONNECTIONS_PER_SANDBOX} connections already")
            self._open[name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._open -= Counter([name])

    def _handle(self, caller: socket.socket) -> None:
        try:
            with caller, suppress(OSError), ExitStack() as cleanup:
                caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
                caller.settimeout(_HANDSHAKE_S)
                ticket = read_line(caller, _MAX_TICKET_BYTES).decode(errors="replace")
                try:
                    name = socket_name(*self._tickets.placement(ticket))
                    cleanup.enter_context(self._counted(name))
                    agent = cleanup.enter_context(dial(f"/{name}", self._isolation, _HANDSHAKE_S))
                except (RequestError, OSError) as error:
                    caller.sendall(f"NO {error}\n".encode())
                    return
                caller.sendall(b"OK\n")
                _join(caller, agent)
        finally:
            self._slots.release()


def _join(caller: socket.socket, agent: socket.socket) -> None:
    caller.settimeout(None)
    agent.settimeout(None)
    inward = threading.Thread(target=_pass_on, args=(caller, agent), daemon=True)
    inward.start()
    _pass_on(agent, caller)
    inward.join()


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    """Copy until either side ends, then end both. Blocking sends carry the back-pressure."""
    with suppress(OSError):
        while data := source.recv(_BUFFER_BYTES):
            target.sendall(data)
    for end in (source, target):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _end_with_worker() -> None:
    os.read(0, 1)  # The worker holds the other end.
    os._exit(0)


def main() -> None:
    fd, folder, isolation, public_key, host_id = sys.argv[1:]
    gateway = Gateway(TicketChecker(public_key, host_id), Isolation(isolation))
    os.chroot(folder)
    os.chdir("/")
    os.setgroups([])
    os.setgid(_NOBODY)
    os.setuid(_NOBODY)
    linux.forbid_new_privileges()
    threading.Thread(target=_end_with_worker, daemon=True).start()
    gateway.serve(socket.socket(fileno=int(fd)))


if __name__ == "__main__":
    main()
