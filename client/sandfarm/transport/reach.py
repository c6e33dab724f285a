"""How this machine reaches a farm: through which proxy, trusting which certificates, and with how much patience."""

import base64
import os
import ssl
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from sandfarm.errors import InvalidRequest, SandfarmError
from sandfarm.transport.calls import Call, as_bytes
from sandfarm.transport.discovery import Connection, origin_of

CONNECT_S = 10
SILENCE_S = 120  # The farm sends heartbeats far more often.
KEEP_ALIVE_S = 30  # A firewall may forget an idle connection without a word.


class Server(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None
    headers: dict[str, str]  # that only it may see


class Request(NamedTuple):
    method: str
    head: bytes
    body: Any  # bytes, or blocks of them
    length: int | None  # Without one, the body is sent in chunks.


class Route:
    def __init__(self, farm: Connection) -> None:
        scheme, host, port = origin_of(farm.url)
        name = f"[{host}]" if ":" in host else host
        self._address = f"{name}:{port}"
        authority = self._address if urlsplit(farm.url).port else name
        headers = {"Host": authority, "User-Agent": "sandfarm", "Accept-Encoding": "identity"}
        headers["Authorization"] = f"Bearer {farm.api_key}"
        self.farm = Server(host, port, _trusting_context() if scheme == "https" else None, headers)
        self.proxy = (
            None if farm.is_local else _proxy_for(scheme, authority, host)
        )  # A proxy has a loopback of its own.
        self._prefix, self._origin = urlsplit(farm.url).path, ""
        if self.proxy and not self.farm.tls:  # It gets the requests themselves, and makes no tunnel.
            self._origin = f"http://{authority}"
            headers |= self.proxy.headers

    def request(self, call: Call[Any]) -> Request:
        headers, body = call.encoded()
        if isinstance(body, str | bytes) or (body is None and call.method in ("POST", "PUT", "PATCH")):
            body = as_bytes(body)
            headers["Content-Length"] = str(len(body))
        elif body is not None and "Content-Length" not in headers:
            headers["Transfer-Encoding"] = "chunked"
        target = quote(f"{self._prefix}/{call.target.removeprefix('/')}", safe="%/?:@!$&'()*+,;=")
        head = _head(call.method, self._origin + target, self.farm.headers | headers)
        length = None if "Transfer-Encoding" in headers else int(headers.get("Content-Length", 0))
        return Request(call.method, head, b"" if body is None else body, length)

    def tunnel_request(self) -> Request:
        assert self.proxy
        return Request("CONNECT", _head("CONNECT", self._address, {"Host": self._address} | self.proxy.headers), b"", 0)


def _head(method: str, target: str, headers: dict[str, str]) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items())]
    if not (method.isalpha() and (text := "".join(lines)).isascii() and text.isprintable()):
        raise InvalidRequest("a request's method and headers must be printable ASCII", "invalid_request")
    return "\r\n".join([*lines, "", ""]).encode()


def _trusting_context() -> ssl.SSLContext:
    import certifi

    is_chosen = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    return ssl.create_default_context(cafile=None if is_chosen else certifi.where())


def _proxy_for(scheme: str, authority: str, host: str) -> Server | None:
    from urllib.request import getproxies, proxy_bypass  # It is slow to load.

    proxies = getproxies()
    text = proxies.get(scheme) or proxies.get("all")
    if not text or proxy_bypass(authority) or proxy_bypass(host):
        return None
    url = text if "://" in text else f"http://{text}"
    with suppress(ValueError):
        parts, (kind, host, port) = urlsplit(url), origin_of(url)
        if kind in ("http", "https"):
            login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
            headers = {} if login == b":" else {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"}
            return Server(host, port, _trusting_context() if kind == "https" else None, headers)
    raise SandfarmError("the proxy in the environment is not an http:// or https:// URL", "not_configured")
