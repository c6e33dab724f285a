"""The proxy's way out: it resolves a name once, checks each address, and dials only what it has checked."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

import dns.asyncresolver
import dns.exception
import dns.nameserver
import dns.resolver
import h11

from sandfarm_core.network.addresses import is_public, unwrapped
from sandfarm_core.network.reach import Surroundings, UpstreamProxy
from sandfarm_workers.network.proxy.rules import Address, Refused, Target
from sandfarm_workers.network.proxy.streams import SocketStream, Stream, TlsStream

_RESOLVE_S, _CONNECT_S, _HANDSHAKE_S = 5, 10, 30
_MAX_ADDRESSES_TRIED = 4


class Unreachable(Exception):
    """The destination is allowed, but could not be reached or verified."""


@dataclass
class Origin:
    """A connection to a destination."""

    target: Target
    socket: SocketStream
    stream: Stream
    address: Address | None  # None if the upstream proxy chose it
    forwarder: UpstreamProxy | None = None  # to which requests must name the whole URL


class Boundary:
    """The addresses that no policy can allow unless the operator opens them."""

    def __init__(self, surroundings: Surroundings) -> None:
        self._opened = [(ip_network(opened.network), opened.port) for opened in surroundings.opened]
        self._own = {ip_address(address) for address in surroundings.own_addresses}
        self._services = {(unwrapped(ip_address(address)), port) for address, port in surroundings.services}

    def is_opened(self, address: Address, port: int) -> bool:
        """A service of the farm is opened only together with its port, never as part of a range."""
        ports = [port] if (unwrapped(address), port) in self._services else [port, None]
        return any(unwrapped(address) in network and opened in ports for network, opened in self._opened)

    def check(self, address: Address, port: int) -> None:
        is_ours = unwrapped(address) in self._own or (unwrapped(address), port) in self._services
        if (is_ours or not is_public(address)) and not self.is_opened(address, port):
            reason = (
                "the address is private, local or the farm's own; only the operator's SANDFARM_EGRESS_OPEN opens it"
            )
            raise Refused(reason)


class Outside:
    def __init__(self, extra_roots: str, time_scale: float) -> None:
        self._time_scale = time_scale
        self._verifying = ssl.create_default_context()
        self._verifying.set_alpn_protocols(["http/1.1"])
        # Python 3.13's strictness refuses the authorities of many company networks.
        self._verifying.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if extra_roots:
            self._verifying.load_verify_locations(cadata=extra_roots)
        self.configure(Surroundings())

    def configure(self, surroundings: Surroundings) -> None:
        self.boundary = Boundary(surroundings)
        self.has_upstream = surroundings.upstream is not None
        self._surroundings = surroundings
        self._resolver = dns.asyncresolver.Resolver(configure=False)
        self._resolver.nameservers = [dns.nameserver.Do53Nameserver(*server) for server in surroundings.resolvers]
        self._resolver.cache = dns.resolver.LRUCache(4096)
        self._resolver.timeout *= self._time_scale
        self._resolver.lifetime = _RESOLVE_S * self._time_scale

    async def dial(
        self, target: Target, admit: Callable[[Address | None], None], *, for_plain_http: bool = False
    ) -> Origin:
        """`admit` is told each address just before it is used, and may refuse it. None leaves it to the upstream."""
        addresses, upstream = await self._resolve(target.host), self._surroundings.upstream
        if upstream and not any(self.boundary.is_opened(address, target.port) for address in addresses):
            for address in addresses:  # It resolves the name again, and may pick any.
                self.boundary.check(address, target.port)
                admit(address)
            try:
                admit(None)
            except Refused:
                if not addresses:
                    raise
                stream = await self._tunnel_through(upstream, Target(addresses[0], target.port))
                return Origin(target, stream, stream, addresses[0])
            if for_plain_http:  # Most proxies refuse CONNECT to port 80.
                stream = await self._connect_upstream(upstream)
                return Origin(target, stream, stream, None, upstream)
            stream = await self._tunnel_through(upstream, target)
            return Origin(target, stream, stream, None)
        failure: Exception = Unreachable(f"{target.host} has no address, or no DNS server answered")
        tried = 0
        for address in addresses:
            try:
                self.boundary.check(address, target.port)
                admit(address)
                tried += 1
                stream = await self._connect(address, target.port)
                return Origin(target, stream, stream, address)
            except Refused as refusal:
                failure = failure if tried else refusal
            except Unreachable as error:
                failure = error if tried == 1 else failure
                if tried == _MAX_ADDRESSES_TRIED:
                    break
        raise failure

    async def secure(self, origin: Origin) -> None:
        """Start TLS, and verify that the certificate is the target's."""
        stream = TlsStream(origin.socket, self._verifying, str(origin.target.host))
        try:
            async with asyncio.timeout(_HANDSHAKE_S * self._time_scale):
                await stream.shake_hands()
        except ssl.SSLCertVerificationError as error:
            raise Unreachable(f"the certificate of {origin.target} is not trusted: {error.verify_message}") from None
        except OSError as error:
            raise Unreachable(f"TLS with {origin.target} failed: {_cause(error)}") from None
        origin.stream = stream

    async def _resolve(self, host: str | Address) -> list[Address]:
        if not isinstance(host, str):
            return [host]
        if listed := self._surroundings.hosts_file.get(host):
            return [ip_address(address) for address in listed]
        if host.endswith(".localhost"):
            return [ip_address("127.0.0.1")]
        if not self._resolver.nameservers:
            return []
        ipv4, ipv6 = await asyncio.gather(self._look_up(host, "A"), self._look_up(host, "AAAA"))
        return [*ipv4[: _MAX_ADDRESSES_TRIED - 1], *ipv6, *ipv4[_MAX_ADDRESSES_TRIED - 1 :]]

    async def _look_up(self, name: str, kind: str) -> list[Address]:
        try:
            return [ip_address(record.address) for record in await self._resolver.resolve(f"{name}.", kind)]
        except (dns.exception.DNSException, OSError):
            return []

    async def _connect(self, address: Address, port: int) -> SocketStream:
        stream = SocketStream(socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6))
        try:
            async with asyncio.timeout(_CONNECT_S * self._time_scale):
                await asyncio.get_running_loop().sock_connect(stream.socket, (str(address), port))
        except BaseException as error:
            stream.close()
            if isinstance(error, OSError):
                raise Unreachable(f"connecting to port {port} failed: {_cause(error)}") from None
            raise
        return stream

    async def _tunnel_through(self, upstream: UpstreamProxy, target: Target) -> SocketStream:
        stream = await self._connect_upstream(upstream)
        try:
            async with asyncio.timeout(_HANDSHAKE_S * self._time_scale):
                await _open_tunnel(stream, upstream, target)
        except BaseException as error:
            stream.close()
            if isinstance(error, OSError | h11.ProtocolError):
                raise Unreachable("the upstream proxy did not open a tunnel") from None
            raise
        return stream

    async def _connect_upstream(self, upstream: UpstreamProxy) -> SocketStream:
        try:
            addresses = [ip_address(upstream.host)]
        except ValueError:
            addresses = await self._resolve(upstream.host)
        failure = Unreachable("its name has no address")
        for address in addresses[:_MAX_ADDRESSES_TRIED]:
            try:
                return await self._connect(address, upstream.port)
            except Unreachable as error:
                failure = error
        raise Unreachable(f"the upstream proxy cannot be reached: {failure}")


async def _open_tunnel(stream: SocketStream, upstream: UpstreamProxy, target: Target) -> None:
    http, headers = h11.Connection(h11.CLIENT), [("Host", str(target))]
    if upstream.authorization:
        headers.append(("Proxy-Authorization", upstream.authorization))
    for event in (h11.Request(method="CONNECT", target=str(target), headers=headers), h11.EndOfMessage()):
        await stream.send(http.send(event) or b"")
    while not isinstance(reply := http.next_event(), h11.Response):
        if reply is h11.NEED_DATA:
            http.receive_data(await stream.receive())
    if reply.status_code // 100 != 2:
        raise Unreachable(f"the upstream proxy answered {reply.status_code} for {target}")
    stream.unread(http.trailing_data[0])


def _cause(error: OSError) -> str:
    """Without the address, which would tell a guest about the host's network."""
    if isinstance(error, ssl.SSLError):
        return str(error.reason)
    return os.strerror(error.errno) if error.errno else str(error) or "timed out"
