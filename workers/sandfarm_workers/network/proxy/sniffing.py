"""Tells from a guest's first bytes which protocol it speaks. What is read is put back."""

import re
import ssl
from typing import Literal

from sandfarm_core.network.reach import TLS_HANDSHAKE
from sandfarm_workers.network.proxy.streams import SocketStream

_MAX_HELLO_BYTES = 64 << 10
_METHOD = re.compile(rb"[A-Za-z-]{1,32}( [!-~]|( ?)\Z)")


async def sniff(guest: SocketStream) -> tuple[Literal["tls", "http", "tcp"], str | None]:
    """Return the protocol, and for TLS the server name that it asks for."""
    seen = await guest.receive()
    try:
        if seen.startswith(TLS_HANDSHAKE):
            hello = _HelloReader()
            hello.feed(seen)
            while hello.wants_more and len(seen) < _MAX_HELLO_BYTES and (data := await guest.receive()):
                seen += data
                hello.feed(data)
            return ("tls", hello.server_name) if hello.is_complete else ("tcp", None)
        while (match := _METHOD.match(seen)) and match[2] is not None and (data := await guest.receive()):
            seen += data
        return "http" if match and match[2] is None else "tcp", None
    finally:
        guest.unread(seen)


class _HelloReader:
    """Lets OpenSSL parse a ClientHello, in a handshake that goes no further."""

    _context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def __init__(self) -> None:
        self.wants_more, self.is_complete = True, False
        self.server_name: str | None = None
        self._incoming = ssl.MemoryBIO()
        self._tls = self._context.wrap_bio(self._incoming, ssl.MemoryBIO(), server_side=True)

    def feed(self, data: bytes) -> None:
        self._incoming.write(data)
        self._context.sni_callback = self._note
        try:
            self._tls.do_handshake()
        except ssl.SSLError as error:
            self.wants_more = isinstance(error, ssl.SSLWantReadError)

    def _note(self, _tls: object, server_name: str | None, _context: object) -> int:
        self.is_complete, self.server_name = True, server_name
        return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE
