"""Reads this host's place in the network: the operator's settings, resolvers, and the farm's addresses."""

import base64
import json
import re
import socket
import ssl
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sandfarm_core.errors import RequestError, SetupError
from sandfarm_core.network.reach import Range, Reach, Surroundings, UpstreamProxy
from sandfarm_core.programs import search_path
from sandfarm_core.redis.connections import redis_addresses
from sandfarm_core.settings import Settings, split_address

_DEFAULT_PORTS = {"http": 80, "https": 443}
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
_last_resolved: dict[str, set[str]] = {}  # A failed look-up must not open a service.


def check_settings(settings: Settings) -> None:
    """A bad one should stop the worker, not its first pull or its first sandbox with a policy."""
    _opened(settings), _resolvers(settings), _upstream(settings), extra_roots(settings), Reach(settings, Surroundings())


def read_surroundings(settings: Settings, gateways: Iterable[str] = ()) -> Surroundings:
    """`gateways` are the fleet's, as HOST:PORT."""
    try:
        links = json.loads(subprocess.check_output(["ip", "-json", "address"], env={"PATH": search_path()}, timeout=60))
    except FileNotFoundError:
        raise RequestError("unsupported", "this needs `ip`, from iproute2, on the farm's machines") from None
    return Surroundings(
        resolvers=_resolvers(settings),
        hosts_file={} if settings.egress_resolvers else _hosts_file(),
        opened=_opened(settings),
        own_addresses=sorted(address["local"] for link in links for address in link.get("addr_info", [])),
        services=sorted(_services(settings, gateways)),
        upstream=_upstream(settings),
    )


def extra_roots(settings: Settings) -> str:
    """Only the certificates: guests get these too, and a PEM file may also hold a key."""
    if not settings.egress_roots:
        return ""
    try:
        data = Path(settings.egress_roots).read_bytes()
        text = data.decode(json.detect_encoding(data), errors="replace").replace("\r", "")
        roots = "".join(f"{pem}\n" for pem in _CERTIFICATE.findall(text))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=roots)
    except (OSError, ValueError, TypeError) as error:
        raise SetupError(f"SANDFARM_EGRESS_ROOTS must name a file of PEM certificates: {error}") from None
    return roots


def loopback(host: str) -> str | None:
    """Its address, if a host is this computer's loopback."""
    with suppress(ValueError):
        return host if ip_address(host).is_loopback else None
    return "127.0.0.1" if host == "localhost" else None


def _split(text: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"\[(.*)\](?::([0-9]+))?", text) or re.fullmatch(r"([^:]*):([0-9]+)", text)
    if match and match[2] and not 0 < int(match[2]) < 65536:
        raise ValueError(f"{text!r} has no valid port")
    return (match[1], int(match[2]) if match[2] else None) if match else (text, None)


def _opened(settings: Settings) -> list[Range]:
    try:
        return [Range(str(ip_network(network)), port) for network, port in map(_split, settings.egress_open)]
    except ValueError as error:
        raise SetupError(f"SANDFARM_EGRESS_OPEN must list CIDR or CIDR:PORT: {error}") from None


def _resolvers(settings: Settings) -> list[tuple[str, int]]:
    if not settings.egress_resolvers:
        return [(words[1], 53) for words in _lines("/etc/resolv.conf") if words[0] == "nameserver"]
    try:
        return [(str(ip_address(host)), port or 53) for host, port in map(_split, settings.egress_resolvers)]
    except ValueError as error:
        raise SetupError(f"SANDFARM_EGRESS_RESOLVERS must list ADDRESS or ADDRESS:PORT: {error}") from None


def _upstream(settings: Settings) -> UpstreamProxy | None:
    if not settings.egress_proxy:
        return None
    with suppress(ValueError):  # Its text could hold the password.
        url = urlsplit(settings.egress_proxy)
        if url.scheme == "http" and url.hostname and url.path in ("", "/"):
            pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
            authorization = f"Basic {base64.b64encode(pair.encode()).decode()}" if url.username else None
            return UpstreamProxy(url.hostname, url.port or 80, authorization)
    raise SetupError("SANDFARM_EGRESS_PROXY must be http://[USER:PASSWORD@]HOST:PORT")


def _hosts_file() -> dict[str, list[str]]:
    addresses: dict[str, list[str]] = {}
    for address, *names in _lines("/etc/hosts"):
        for name in names:
            with suppress(ValueError):
                addresses[name.lower()] = [*addresses.get(name.lower(), []), str(ip_address(address))]
    return addresses


def _lines(path: str) -> list[list[str]]:
    try:
        lines = Path(path).read_text(errors="replace").splitlines()
    except OSError:
        return []
    return [words for line in lines if len(words := line.partition("#")[0].split()) > 1]


def _services(settings: Settings, gateways: Iterable[str]) -> set[tuple[str, int]]:
    endpoints = {split_address(address) for address in (*gateways, settings.api_listen) if address}
    endpoints |= redis_addresses(settings.redis_url) if settings.redis_url else set()
    for url in map(urlsplit, (settings.s3_endpoint, settings.public_url)):
        if url.hostname:
            endpoints.add((url.hostname, url.port or _DEFAULT_PORTS.get(url.scheme, 0)))
    if upstream := _upstream(settings):
        endpoints.add((upstream.host, upstream.port))
    for host, port in endpoints:
        with suppress(OSError):
            _last_resolved[host] = {
                str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            }
    return {(address, port) for host, port in endpoints for address in _last_resolved.get(host, ())}
