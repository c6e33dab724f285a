"""Posts events to one URL, signed as Standard Webhooks has it."""

import base64
import hmac
import json
import os
import ssl
import time
from typing import Any

import gevent
import urllib3
from urllib3.util import Url, parse_url

from sandfarm_api.http.fields import moment
from sandfarm_api.operations.shown_events import shown
from sandfarm_core.network.reach import Reach
from sandfarm_core.webhooks.store import Entry

ANSWER_S = 15
REQUESTS_AT_ONCE = 16
_SECRET_PREFIX = "whsec_"
_MAX_REPLY_BYTES = 4096  # A short one is read, so that the connection can be used again.


def generate_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()


def admit(reach: Reach, url: Url) -> list[str]:
    """The addresses that it leads to. Raises OSError."""
    if url.scheme == "http":
        reach.admit_plain_http(*_endpoint(url))
    return reach.admit(*_endpoint(url))


def _endpoint(url: Url) -> tuple[str, int]:
    return (url.host or "").strip("[]"), url.port or (80 if url.scheme == "http" else 443)


class Receiver:
    def __init__(self, address: str, secret: str, reach: Reach, tls: ssl.SSLContext, failures: int) -> None:
        """Each failure in a row moves on to the name's next address. Raises OSError."""
        self._url = url = parse_url(address)
        self._key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX))
        addresses, (host, port) = admit(reach, url), _endpoint(url)
        options: dict[str, Any] = {"maxsize": REQUESTS_AT_ONCE}
        if url.scheme == "https":
            options |= {"cert_reqs": "CERT_NONE"} if (host, port) in reach.insecure else {"ssl_context": tls}
        manager: urllib3.PoolManager
        if proxy := reach.proxy_for(host, port):
            login = {"Proxy-Authorization": proxy.authorization} if proxy.authorization else {}
            name = f"[{proxy.host}]" if ":" in proxy.host else proxy.host
            manager = urllib3.ProxyManager(f"http://{name}:{proxy.port}", proxy_headers=login, **options)
        else:
            manager, host = urllib3.PoolManager(server_hostname=host, **options), addresses[failures % len(addresses)]
        self._pool = manager.connection_from_host(host, port, url.scheme)

    def close(self) -> None:
        self._pool.close()

    def post(self, entry: Entry) -> str | None:
        """Returns why it failed. What the receiver answers is never shown, and a redirect is not followed."""
        record = entry.record
        event = {"type": entry.type, "timestamp": moment(entry.happened_at), "project": record.project}
        body = json.dumps({**event, "sequence": record.seq, "data": shown(record)}).encode()
        headers = self._signature(f"evt_{record.id}_{record.seq}", body)
        headers |= {"Host": self._url.netloc or "", "Content-Type": "application/json", "User-Agent": "sandfarm"}
        options: dict[str, Any] = {"retries": False, "redirect": False, "assert_same_host": False}
        options |= {"preload_content": False, "decode_content": False}
        try:
            with (
                gevent.Timeout(ANSWER_S),
                self._pool.urlopen("POST", self._url.request_uri, body, headers, **options) as reply,
            ):
                reply.read(_MAX_REPLY_BYTES)
        except gevent.Timeout:
            return f"it did not answer within {ANSWER_S} s"
        except (urllib3.exceptions.HTTPError, OSError) as error:
            return f"the connection failed: {_cause(error)}"
        return None if 200 <= reply.status < 300 else f"it answered with status {reply.status}"

    def _signature(self, event_id: str, body: bytes) -> dict[str, str]:
        sent_at = str(int(time.time()))
        digest = hmac.digest(self._key, f"{event_id}.{sent_at}.".encode() + body, "sha256")
        signature = f"v1,{base64.b64encode(digest).decode()}"
        return {"webhook-id": event_id, "webhook-timestamp": sent_at, "webhook-signature": signature}


def _cause(error: BaseException) -> str:
    """The system's own words. Any others might quote the reply."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__
