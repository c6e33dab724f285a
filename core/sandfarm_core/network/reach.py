"""Where the farm itself may connect at a user's word: to pull an image, or to deliver a webhook's events."""

import re
import socket
from contextlib import ExitStack
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import Struct

from sandfarm_core.errors import SetupError
from sandfarm_core.network.addresses import is_public, unwrapped
from sandfarm_core.settings import Settings, variable

Endpoint = tuple[str, int]

TLS_HANDSHAKE = b"\x16"  # the first byte that a client of TLS sends
_MAX_HEAD_BYTES = 64 << 10


class Range(Struct, frozen=True):
    network: str
    port: int | None = None  # else all


class UpstreamProxy(Struct, frozen=True):
    host: str
    port: int
    authorization: str | None = None


class Surroundings(Struct, frozen=True, kw_only=True, tag=True):
    """What is known of this host's network. The proxy could not find it out from its empty root."""

    resolvers: list[tuple[str, int]] = []
    hosts_file: dict[str, list[str]] = {}
    opened: list[Range] = []
    own_addresses: list[str] = []
    services: list[tuple[str, int]] = []
    upstream: UpstreamProxy | None = None


class Refused(OSError):
    """The farm may not go there."""


class Reach:
    def __init__(self, settings: Settings, surroundings: Surroundings) -> None:
        self.insecure = _listed(settings, "insecure_registries")
        self.private = _listed(settings, "private_registries") + self.insecure
        self._surroundings = surroundings

    def admit(self, host: str, port: int) -> list[str]:
        """Return the addresses to connect to. They are used as they are, so a name cannot change after the check."""
        try:
            addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        except socket.gaierror:
            if not self._proxy_for(host, port):
                raise
            return []  # On some networks only the operator's proxy can resolve outside names.
        if (host, port) in self.private or all(is_open(item, port, self._surroundings) for item in addresses):
            return addresses
        raise Refused(f"{host}:{port} is not on the public internet, and not in SANDFARM_PRIVATE_REGISTRIES")

    def admit_plain_http(self, host: str, port: int) -> None:
        if (host, port) not in self.insecure:
            raise Refused(f"{host[:200]}:{port} is not in SANDFARM_INSECURE_REGISTRIES, so it must use HTTPS")

    def connect(self, host: str, port: int, addresses: list[str], timeout_s: float) -> socket.socket:
        """To the first of the admitted addresses that answers."""
        upstream = self._proxy_for(host, port)
        cause: object = None
        for address in [host] if upstream else addresses:  # Such a proxy has rules of its own, by name.
            with ExitStack() as unless_connected:
                try:
                    first_hop = (upstream.host, upstream.port) if upstream else (address, port)
                    server = unless_connected.enter_context(socket.create_connection(first_hop, timeout_s))
                    if upstream:
                        _tunnel(server, address, port, upstream.authorization)
                except OSError as error:
                    cause = error
                    continue
                unless_connected.pop_all()
                return server
        raise OSError(f"cannot connect to {host}:{port}: {cause}")

    def _proxy_for(self, host: str, port: int) -> UpstreamProxy | None:
        return None if (host, port) in self.private else self._surroundings.upstream


def is_open(address: str, port: int, surroundings: Surroundings) -> bool:
    ip = unwrapped(ip_address(address))
    closed = [
        *surroundings.own_addresses,
        *(service for service, its_port in surroundings.services if its_port == port),
    ]
    return is_public(ip) and all(unwrapped(ip_address(other)) != ip for other in closed)


def endpoints_of(registry: str) -> list[Endpoint]:
    """Raises ValueError for what is not HOST[:PORT]."""
    parts = urlsplit(f"//{registry}")
    if not parts.hostname or parts.netloc != registry:
        raise ValueError("one has a scheme or a path, or no host")
    return [(parts.hostname, port) for port in ([parts.port] if parts.port else [443, 80])]


def _listed(settings: Settings, name: str) -> list[Endpoint]:
    try:
        return [endpoint for registry in getattr(settings, name) for endpoint in endpoints_of(registry)]
    except ValueError as error:
        raise SetupError(f"{variable(name)} must list HOST:PORT: {error}") from None


def read_head(peer: socket.socket) -> bytes:
    head = bytearray()
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := peer.recv(1)) or len(head) > _MAX_HEAD_BYTES:
            raise ConnectionResetError("an HTTP message broke off")
        head += byte
    return bytes(head)


def _tunnel(proxy: socket.socket, address: str, port: int, authorization: str | None) -> None:
    target = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
    credentials = f"Proxy-Authorization: {authorization}\r\n" if authorization else ""
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{credentials}\r\n".encode())
    if not re.match(rb"HTTP/1\.[01] 2", read_head(proxy)):
        raise ConnectionRefusedError("SANDFARM_EGRESS_PROXY refuses it")
