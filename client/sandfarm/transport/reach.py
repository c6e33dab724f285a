"""How this machine reaches a farm: through which proxy, trusting which certificates, and with how much patience."""

import os
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import httpcore

from sandfarm.errors import SandfarmError
from sandfarm.transport.calls import Call, as_bytes
from sandfarm.transport.discovery import Connection, origin_of

CONNECT_S = 10
SILENCE_S = 120  # The farm sends heartbeats far more often.
KEEP_ALIVE_S = 30  # A firewall may forget an idle connection without a word.
_TIMEOUTS = {"timeout": {"connect": CONNECT_S, "read": SILENCE_S, "write": SILENCE_S}}


class Route:
    def __init__(self, farm: Connection) -> None:
        scheme, host, port = origin_of(farm.url)
        self.origin = httpcore.Origin(scheme.encode(), host.encode(), port)
        self._prefix = urlsplit(farm.url).path
        authority = (f"[{host}]" if ":" in host else host) + (f":{port}" if urlsplit(farm.url).port else "")
        self._headers = {
            "Host": authority,
            "User-Agent": "sandfarm",
            "Accept-Encoding": "identity",
            "Authorization": f"Bearer {farm.api_key}",
        }
        self.pool_options: dict[str, Any] = {
            "proxy": None
            if farm.is_local
            else _proxy_for(scheme, authority, host),  # A proxy has a loopback of its own.
            "ssl_context": _trusting_context() if scheme == "https" else None,
            "keepalive_expiry": KEEP_ALIVE_S,
        }

    def request(self, call: Call[Any], send: Any) -> httpcore.Request:
        """`send` turns the body into the stream that this kind of connection takes."""
        headers, body = call.encoded()
        if isinstance(body, str | bytes) or (body is None and call.method in ("POST", "PUT", "PATCH")):
            body = as_bytes(body)
            headers["Content-Length"] = str(len(body))
        elif body is not None and "Content-Length" not in headers:
            headers["Transfer-Encoding"] = "chunked"
        origin, target = self.origin, quote(f"{self._prefix}/{call.target.removeprefix('/')}", safe="%/?:@!$&'()*+,;=")
        url = httpcore.URL(scheme=origin.scheme, host=origin.host, port=origin.port, target=target)
        content = send(body or b"")
        return httpcore.Request(
            call.method, url, headers=list((self._headers | headers).items()), content=content, extensions=_TIMEOUTS
        )


def _trusting_context() -> ssl.SSLContext:
    import certifi

    is_chosen = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    return ssl.create_default_context(cafile=None if is_chosen else certifi.where())


def _proxy_for(scheme: str, authority: str, host: str) -> httpcore.Proxy | None:
    from urllib.request import getproxies, proxy_bypass  # It is slow to load.

    proxies = getproxies()
    text = proxies.get(scheme) or proxies.get("all")
    if not text or proxy_bypass(authority) or proxy_bypass(host):
        return None
    url = text if "://" in text else f"http://{text}"
    with suppress(ValueError):
        parts, (kind, host, port) = urlsplit(url), origin_of(url)
        if kind in ("http", "https"):
            login = (unquote(parts.username or "").encode(), unquote(parts.password or "").encode())
            address = httpcore.URL(scheme=kind, host=host, port=port, target="/")
            context = _trusting_context() if kind == "https" else None
            return httpcore.Proxy(address, login if any(login) else None, ssl_context=context)
    raise SandfarmError("the proxy in the environment is not an http:// or https:// URL", "not_configured")
