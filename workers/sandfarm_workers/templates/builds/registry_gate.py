"""The only way out of a pull's jail. It checks every connection, so redirects and token services are covered too.

It is an HTTP proxy on the jail's loopback. Go's HTTP client never takes a proxy to a loopback address, so a private
registry on the host's loopback gets a listener of its own, at the same address in the jail.
"""

import re
import select
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from sandfarm_core.network.addresses import is_public, unwrapped
from sandfarm_core.network.reach import TLS_HANDSHAKE, Endpoint, Reach, endpoints_of, read_head
from sandfarm_core.network.surroundings import loopback
from sandfarm_core.settings import Settings

PROXY: Endpoint = ("127.255.0.1", 3128)
_MAX_CONNECTIONS = 64
_CONNECT_S, _IDLE_S = 20, 120


def has_private_address(registry: str) -> bool:
    with suppress(socket.gaierror):
        entries = socket.getaddrinfo(*endpoints_of(registry)[0], type=socket.SOCK_STREAM)
        return not all(is_public(unwrapped(ip_address(entry[4][0]))) for entry in entries)
    return False


class RegistryGate(ExitStack):
    def __init__(self, settings: Settings, reach: Reach) -> None:
        super().__init__()
        self.reach = reach
        self._bytes_left = settings.cache_budget_mib << 20
        self._slots = threading.Semaphore(_MAX_CONNECTIONS)
        self._closed = threading.Event()
        self.callback(self._closed.set)
        self.problem: str | None = None  # why the latest connection was refused or cut
        on_loopback = {(address, port): (host, port) for host, port in reach.private if (address := loopback(host))}
        self.listeners: dict[Endpoint, Endpoint | None] = {PROXY: None, **on_loopback}

    def is_insecure(self, registry: str) -> bool:
        return endpoints_of(registry)[0] in self.reach.insecure

    def serve(self, listeners: Sequence[socket.socket]) -> None:
        """Takes sockets that listen on the addresses in `self.listeners`, and returns at once."""
        targets = dict(zip((listener.dup() for listener in listeners), self.listeners.values(), strict=True))
        threading.Thread(target=self._accept, args=(targets,), name="registry gate", daemon=True).start()

    def _accept(self, targets: dict[socket.socket, Endpoint | None]) -> None:
        while not self._closed.is_set():
            for listener in _readable(list(targets), 0.5):
                if self._slots.acquire(timeout=0.5):
                    arguments = listener.accept()[0], targets[listener]
                    threading.Thread(target=self._attend, args=arguments, name="pull", daemon=True).start()
        for listener in targets:
            listener.close()

    def _attend(self, client: socket.socket, target: Endpoint | None) -> None:
        with ExitStack() as stack, client:
            stack.callback(self._slots.release)
            client.settimeout(_IDLE_S)
            try:
                if target and client.recv(1, socket.MSG_PEEK) not in (TLS_HANDSHAKE, b""):
                    self.reach.admit_plain_http(*target)
                server = stack.enter_context(self._connect(*target) if target else self._answer_as_proxy(client))
            except (OSError, ValueError) as error:
                self.problem = str(error)
                with suppress(OSError):
                    client.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                return
            with suppress(OSError):
                self._relay(client, server)

    def _answer_as_proxy(self, client: socket.socket) -> socket.socket:
        head = read_head(client)
        method, target, _ = head.decode("latin-1").split(" ", 2)
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        endpoint = url.hostname or "", url.port or 80
        if method != "CONNECT":
            self.reach.admit_plain_http(*endpoint)
        server = self._connect(*endpoint)
        if method == "CONNECT":
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        else:  # The client would use the connection again, for any host.
            head = re.sub(rb"^(\S+ )http://[^/ ]*", rb"\1", head)
            server.sendall(head[:-2] + b"Connection: close\r\n\r\n")
        return server

    def _connect(self, host: str, port: int) -> socket.socket:
        server = self.reach.connect(host, port, self.reach.admit(host, port), _CONNECT_S)
        server.settimeout(_IDLE_S)
        return server

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        while not self._closed.is_set() and (ready := _readable([client, server], _IDLE_S)):
            for source in ready:
                data = source.recv(1 << 18)
                self._bytes_left -= len(data)
                if self._bytes_left < 0:
                    self.problem = "it is larger than this host's cache (SANDFARM_CACHE_BUDGET_MIB)"
                if not data or self._bytes_left < 0:
                    return
                (server if source is client else client).sendall(data)


def _readable(sockets: list[socket.socket], timeout_s: float) -> list[socket.socket]:
    poll = select.poll()  # `select` fails on a busy worker's high descriptors.
    for item in sockets:
        poll.register(item, select.POLLIN)
    ready = dict(poll.poll(timeout_s * 1000))
    return [item for item in sockets if item.fileno() in ready]
