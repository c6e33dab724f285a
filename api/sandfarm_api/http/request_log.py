"""Names each request, logs those that matter, and counts all."""

import threading
import time
from collections import Counter
from contextlib import suppress

import structlog
from flask import Response, g, request
from redis import RedisError

from sandfarm_core.fleet.stats import Stats
from sandfarm_core.records import new_id

log = structlog.get_logger()

_FLUSH_S = 2
_MAX_PARSED_BYTES = 64 << 10


class RequestLog:
    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._unsaved: Counter[tuple[str, ...]] = Counter()
        threading.Thread(target=self._keep_saving, name="request counts", daemon=True).start()

    def begin(self) -> None:
        g.request_id, g.began_at = new_id("req"), time.monotonic()
        structlog.contextvars.clear_contextvars()  # A kept-alive connection serves many requests in one context.
        structlog.contextvars.bind_contextvars(request_id=g.request_id)

    def end(self, response: Response) -> None:
        """A read is logged only if the farm failed it, so that polling does not fill the log."""
        status = response.status_code
        self._unsaved["replies", "api", f"{status // 100}xx"] += 1
        if request.method not in ("GET", "HEAD") or status >= 500:
            # The route and its ids, never the address itself: a query may hold a user's secrets.
            ids = {name: value[:64] for name, value in (request.view_args or {}).items() if name.endswith("_id")}
            took_ms = round((time.monotonic() - g.began_at) * 1000, 1)
            route = request.url_rule and request.url_rule.rule
            facts = {"method": request.method, "route": route, "status": status, "took_ms": took_ms}

            def write() -> None:
                log.info("request", **facts, **_printable(ids | _ids_in(response)))

            if response.is_streamed:
                write()
            else:
                response.call_on_close(write)  # The caller need not wait for it.

    def _keep_saving(self) -> None:
        while True:
            time.sleep(_FLUSH_S)
            if counts := self._unsaved.copy():
                with suppress(RedisError):  # They are saved once it is back.
                    self._stats.add_totals(counts)
                    self._unsaved -= counts


def _ids_in(response: Response) -> dict[str, str]:
    """What the request began. A long reply is a command's output, and is not parsed again."""
    is_short = (response.content_length or 0) < _MAX_PARSED_BYTES and not response.is_streamed
    reply = response.get_json(silent=True) if is_short else None
    return {name: reply[name] for name in ("operation_id", "sandbox_id") if isinstance(reply, dict) and reply.get(name)}


def _printable(texts: dict[str, str]) -> dict[str, str]:
    return {name: text if text.isprintable() else ascii(text) for name, text in texts.items()}
