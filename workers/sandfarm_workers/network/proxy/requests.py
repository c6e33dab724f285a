"""Reads a guest's request head, and writes the one that the origin gets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address

import h11

from sandfarm_core.network.names import domain_name
from sandfarm_core.network.reach import UpstreamProxy
from sandfarm_core.network.secrets import OpenSecret
from sandfarm_workers.network.proxy.rules import Refused, Target

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {b"connection", b"keep-alive", b"upgrade", b"http2-settings", b"proxy-connection", b"proxy-authorization"}
# With these, many servers answer for another host, path or method than the one that was checked.
_REROUTING = {
    *(b"forwarded", b"x-forwarded-host", b"x-forwarded-server", b"x-host", b"x-http-host-override"),
    *(b"x-original-host", b"x-original-url", b"x-rewrite-url"),
}
_METHOD_OVERRIDES = {b"x-http-method", b"x-http-method-override", b"x-method-override"}
_FRAMING = {b"content-length", b"transfer-encoding"}
_MAX_PATH_BYTES = 8192
_USUALLY_WITH_BODY = {b"POST", b"PUT", b"PATCH"}


def header(message: h11.Request | h11.Response | h11.InformationalResponse, name: bytes) -> bytes:
    return b",".join(value for key, value in message.headers if key == name)


def target_of(request: h11.Request, port: int) -> Target:
    """What the Host header names, on the port to which the guest connected."""
    match = re.fullmatch(r"([^:]+)(?::([0-9]{1,5}))?", header(request, b"host").decode("latin-1"))
    if match and match[2] and int(match[2]) != port:
        raise Refused(f"the Host header names port {match[2]}, but the connection is to port {port}")
    if match:
        with suppress(ValueError):
            return Target(domain_name(match[1]) or IPv4Address(match[1]), port)
    raise Refused("the request needs a Host header with a domain name or an IPv4 address", status=400)


def path_of(request: h11.Request) -> str:
    return request.target.partition(b"?")[0].decode("latin-1")


def check_form(request: h11.Request) -> None:
    """Refuse what the origin might read otherwise than the proxy does."""
    if request.method.upper() == b"CONNECT" or not request.target.startswith(b"/") or b"#" in request.target:
        raise Refused("the request must name a path, not a URL or a tunnel; a sandbox needs no proxy setting")
    if len(path_of(request)) > _MAX_PATH_BYTES:
        raise Refused(f"the path is longer than {_MAX_PATH_BYTES} bytes", status=414)
    if any(b"_" in name and _spelling(name) in _FRAMING for name, _ in request.headers):
        raise Refused("the request misspells Content-Length or Transfer-Encoding", status=400)
    if header(request, b"content-length") and header(request, b"transfer-encoding"):
        raise Refused("the request has both Content-Length and Transfer-Encoding", status=400)


def wants_websocket(request: h11.Request) -> bool:
    return request.method == b"GET" and header(request, b"upgrade").lower() == b"websocket"


def has_body(request: h11.Request) -> bool:
    return bool(header(request, b"transfer-encoding") or header(request, b"content-length").strip(b"0"))


def writes_like_post(request: h11.Request) -> bool:
    """Whether a method for reading is used to send: in a body, or through a websocket."""
    return wants_websocket(request) or (request.method in (b"GET", b"HEAD") and has_body(request))


def outgoing(
    request: h11.Request,
    target: Target,
    secrets: Sequence[OpenSecret],
    *,
    is_tls: bool,
    limits_methods: bool,
    has_secrets: bool,
    forwarder: UpstreamProxy | None,
) -> h11.Request:
    authority = str(target).removesuffix(":443" if is_tls else ":80").encode()
    added: Headers = [(secret.binding.header.encode(), secret.header_value) for secret in secrets]
    dropped = _HOP_BY_HOP | _REROUTING | {b"host"} | (_METHOD_OVERRIDES if limits_methods else set())
    # An echo would not be found if it were compressed, in UTF-16, or fetched in parts.
    if has_secrets or (forwarder and forwarder.authorization):
        added.append((b"Accept-Encoding", b"identity"))
        dropped |= {b"sec-websocket-extensions", b"te", b"accept-charset"}
    if has_secrets:
        dropped |= {b"range", b"if-range", b"request-range"}
    if has_body(request) and request.method not in _USUALLY_WITH_BODY:
        added.append((b"Connection", b"close"))  # A server that ignores the body would read it as the next request.
    elif wants_websocket(request):  # No other upgrade: after one to HTTP/2, requests would pass unchecked.
        added += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    if forwarder and forwarder.authorization:
        added.append((b"Proxy-Authorization", forwarder.authorization.encode()))
    dropped |= {_spelling(name) for name, _ in added}
    kept = [(name, value) for name, value in request.headers.raw_items() if _spelling(name) not in dropped]
    url = b"http://" + authority + request.target if forwarder else request.target
    return h11.Request(method=request.method, target=url, headers=[(b"Host", authority), *kept, *added])


def _spelling(name: bytes) -> bytes:
    return name.lower().replace(b"_", b"-")  # CGI and its heirs do not tell them apart.
