"""The blocking client's connections. They are urllib3's, which loads in half the time that httpx takes."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import urllib3

from sandfarm import errors
from sandfarm.calls import Call, as_bytes
from sandfarm.discovery import Connection

CONNECT_S, SILENCE_S, KEEP_ALIVE_S = 10, 120, 30
_BLOCK_BYTES = 256 << 10
_MAX_KEPT = 128


class Response:
    """A reply whose body is yet to be read."""

    def __init__(self, raw: urllib3.BaseHTTPResponse, call: Call[Any]) -> None:
        self._call = call
        self._raw = raw
        self.status_code = raw.status
        self.headers: Mapping[str, str] = raw.headers
        self.content = b""

    def read(self) -> None:
        if self._call.max_reply_bytes is None:
            self.content = self._raw.read()
            return
        content = bytearray()
        for block in self.iter_bytes():
            content += block
            self._call.require_room(len(content))
        self.content = bytes(content)

    def json(self) -> Any:
        return json.loads(self.content)

    def iter_bytes(self) -> Iterator[bytes]:
        """Yield each piece as soon as it arrives."""
        while block := self._raw.read1(_BLOCK_BYTES):
            yield block

    def iter_lines(self) -> Iterator[str]:
        """A line that breaks off is not yielded."""
        pending = bytearray()
        for block in self.iter_bytes():
            pending += block
            if b"\n" in block:
                *lines, pending = pending.split(b"\n")
                yield from (line.removesuffix(b"\r").decode(errors="replace") for line in lines)


class Connections:
    """A pool of connections to one farm, safe to share between threads."""

    def __init__(self, farm: Connection) -> None:
        self._farm = farm
        address = urllib3.util.parse_url(farm.url)
        self._manager = _manager(farm, address)
        is_forwarded = self._manager.proxy is not None and address.scheme == "http"
        self._prefix = farm.url if is_forwarded else address.path or ""
        self._pool = self._new_pool()
        self._used_at = time.monotonic()

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def request(self, call: Call[Any]) -> Iterator[Response]:
        now = time.monotonic()
        if now - self._used_at > KEEP_ALIVE_S:  # A firewall may have forgotten them without a word.
            self._pool = self._new_pool()
        self._used_at = now
        headers, body = call.encoded()
        headers["Authorization"] = f"Bearer {self._farm.api_key}"
        try:
            raw = self._pool.urlopen(
                call.method,
                self._prefix + call.target,
                _sendable(body, headers),
                headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                preload_content=False,
            )
            try:
                yield Response(raw, call)
            finally:
                if raw.connection:  # The body has not been read to its end.
                    raw.close()
                    raw.release_conn()
        except _BodyFailed as failure:
            raise failure.args[0] from None
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ if isinstance(error.__cause__, OSError) else error.args[-1]
            raise errors.unreachable(self._farm.url, cause) from error

    def _new_pool(self) -> urllib3.HTTPConnectionPool:
        self._manager.clear()  # A pool closes its connections once nothing uses it.
        pool = self._manager.connection_from_url(self._farm.url)
        pool.ConnectionCls = type("Connection", (_Tuning, pool.ConnectionCls), {})
        return pool


class _Tuning:
    """Mixed into urllib3's connections."""

    _gathered: list[bytes] | None = None

    def request(self, method: str, url: str, body: Any = None, *rest: Any, **options: Any) -> None:
        """A short request goes out in one piece, so that the server wakes once."""
        pieces: list[bytes] = []
        self._gathered = pieces if isinstance(body, bytes) else None
        try:
            super().request(method, url, body, *rest, **options)  # type: ignore[misc]
        finally:
            self._gathered = None
        if pieces:
            self.send(b"".join(pieces))

    def send(self, data: bytes) -> None:
        if self._gathered is None:
            super().send(data)  # type: ignore[misc]
        else:
            self._gathered.append(data)

    def connect(self: Any) -> None:
        """urllib3 sends under its connect timeout, which is too short for an upload that the sandbox holds back."""
        self.timeout = CONNECT_S
        super().connect()  # type: ignore[misc]
        self.timeout = SILENCE_S
        self.sock.settimeout(SILENCE_S)


class _BodyFailed(Exception):
    """Carries a local file's OSError past urllib3, which would blame the connection."""


def _sendable(body: Any, headers: dict[str, str]) -> Any:
    if not isinstance(body, str | bytes):
        return None if body is None else _guarded(body)
    data = as_bytes(body)
    if len(data) <= _BLOCK_BYTES:
        return data
    headers["Content-Length"] = str(len(data))  # In blocks, since the timeout is for each send.
    return (memoryview(data)[start : start + _BLOCK_BYTES] for start in range(0, len(data), _BLOCK_BYTES))


def _guarded(blocks: Iterable[bytes]) -> Iterator[bytes]:
    try:
        yield from blocks
    except OSError as error:
        raise _BodyFailed(error) from None


def _manager(farm: Connection, address: urllib3.util.Url) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": _MAX_KEPT, "timeout": SILENCE_S}
    # A proxy would not reach this machine's loopback.
    proxy = None if farm.is_local else _proxy_for(address)
    needs_roots = "https" in (address.scheme, proxy and proxy.scheme)
    if needs_roots and not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        import certifi

        options["ca_certs"] = certifi.where()  # as for the asynchronous client
    if proxy is None:
        return urllib3.PoolManager(**options)
    credentials = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
    return urllib3.ProxyManager(proxy.url, proxy_headers=credentials, **options)


def _proxy_for(address: urllib3.util.Url) -> urllib3.util.Url | None:
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    text = proxies.get(address.scheme or "") or proxies.get("all")
    if not text or proxy_bypass(address.netloc or ""):
        return None
    with suppress(ValueError):
        proxy = urllib3.util.parse_url(text if "://" in text else f"http://{text}")
        if proxy.host and proxy.scheme in ("http", "https"):
            return proxy
    raise errors.SandfarmError("the proxy in the environment is not an http:// or https:// URL", "not_configured")
