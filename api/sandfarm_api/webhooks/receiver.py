"""Posts events to one URL, signed as Standard Webhooks has it.

It speaks h11 itself, since no HTTP client bounds all that a hostile server can make it read.
"""

import base64
import hmac
import json
import os
import socket
import ssl
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import gevent
import h11
from urllib3.util import Url

from sandfarm_api.http.fields import moment
from sandfarm_api.operations.shown_events import shown
from sandfarm_core.network.reach import Endpoint, Reach
from sandfarm_core.webhooks.store import Entry, Miss

ANSWER_S = 15
_CONNECT_S = 4  # to each of a name's addresses
_SECRET_PREFIX = "whsec_"
_MAX_REPLY_BYTES = 32 << 10
_STATUSES_OF_AN_OUTAGE = (429, 502, 503, 504)


def generate_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()


def admit(reach: Reach, url: Url) -> list[str]:
    """The addresses that it leads to. Raises OSError."""
    if url.scheme == "http":
        reach.admit_plain_http(*endpoint_of(url))
    return reach.admit(*endpoint_of(url))


def endpoint_of(url: Url) -> Endpoint:
    return (url.host or "").strip("[]"), url.port or (80 if url.scheme == "http" else 443)


@dataclass
class Receiver:
    url: Url
    addresses: list[str]  # as `admit` gave them
    reach: Reach
    tls: ssl.SSLContext
    secret: str

    def __post_init__(self) -> None:
        self._idle: list[socket.socket] = []

    def close(self) -> None:
        for peer in self._idle:
            peer.close()

    def post(self, entry: Entry) -> Miss | None:
        """What the receiver answers is never shown, and a redirect is not followed."""
        record = entry.record
        event = {"type": entry.type, "timestamp": moment(entry.happened_at), "project": record.project}
        body = json.dumps({**event, "sequence": record.seq, "data": shown(record)}).encode()
        try:
            with gevent.Timeout(ANSWER_S):
                status = self._exchange(self._headers(f"evt_{record.id}_{record.seq}", body), body)
        except gevent.Timeout:
            return Miss(f"it did not answer within {ANSWER_S} s")
        except h11.ProtocolError:
            return Miss("it did not answer with HTTP")
        except OSError as error:
            return Miss(str(error))
        return (
            None if 200 <= status < 300 else Miss(f"it answered with status {status}", status in _STATUSES_OF_AN_OUTAGE)
        )

    def _headers(self, event_id: str, body: bytes) -> dict[str, str]:
        key, sent_at = base64.b64decode(self.secret.removeprefix(_SECRET_PREFIX)), str(int(time.time()))
        digest = hmac.digest(key, f"{event_id}.{sent_at}.".encode() + body, "sha256")
        return {
            "Host": self.url.netloc or "",
            "User-Agent": "sandfarm",
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
            "webhook-id": event_id,
            "webhook-timestamp": sent_at,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }

    def _exchange(self, headers: dict[str, str], body: bytes) -> int:
        with ExitStack() as unless_kept:
            peer, http = (
                unless_kept.enter_context(self._idle.pop() if self._idle else self._connect()),
                h11.Connection(h11.CLIENT),
            )
            head = http.send(h11.Request(method="POST", target=self.url.request_uri, headers=list(headers.items())))
            peer.sendall(head + body)
            status = _read_status(peer, http)
            with suppress(h11.ProtocolError):  # The rest is not waited for. If it has come, the connection can be kept.
                while isinstance(http.next_event(), h11.Data):
                    pass
            if http.their_state is h11.DONE and not http.trailing_data[0]:
                unless_kept.pop_all()
                self._idle.append(peer)
            return status

    def _connect(self) -> socket.socket:
        host, port = endpoint_of(self.url)
        peer = self.reach.connect(host, port, self.addresses, _CONNECT_S)
        peer.settimeout(None)
        if self.url.scheme == "http":
            return peer
        with peer:  # TLS takes its descriptor over.
            return self.tls.wrap_socket(peer, server_hostname=host)


def _read_status(peer: socket.socket, http: h11.Connection) -> int:
    left = _MAX_REPLY_BYTES
    while not isinstance(event := http.next_event(), h11.Response):
        if event is h11.NEED_DATA:
            http.receive_data(data := peer.recv(left) if left else b"")
            left -= len(data)
        elif not isinstance(event, h11.InformationalResponse):
            raise h11.RemoteProtocolError("no reply")
    return event.status_code
