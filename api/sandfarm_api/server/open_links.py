"""The connections that this process has open to agents.

They keep their sandboxes from counting as idle. And a memory snapshot kills them without closing them, so they are
hung up here, which lets their users notice. One whose request is over is kept a while, for the next request.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import gevent
from redis import RedisError

from sandfarm_core.guest.link import GuestLink
from sandfarm_core.records import Sandbox
from sandfarm_core.store import Store

MIN_IDLE_TIMEOUT_S = 2
_REVIEW_S = MIN_IDLE_TIMEOUT_S / 4
_MAX_SPARES, _SPARE_S = 64, 10  # Each holds a thread of a gateway.


def is_same_agent(then: Sandbox, now: Sandbox) -> bool:
    """Whether a connection made at the time of one record is still good at the time of the other."""
    return (then.epoch, then.resets, then.host) == (now.epoch, now.resets, now.host)


class OpenLinks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._links: dict[GuestLink, Sandbox] = {}
        self._spares: dict[GuestLink, tuple[Sandbox, float]] = {}  # the oldest first
        self._connecting: dict[str, gevent.Greenlet] = {}  # by sandbox
        threading.Thread(target=self._keep_reviewing, name="links", daemon=True).start()

    def keep(self, link: GuestLink, sandbox: Sandbox) -> None:
        """For a link that awaits a request."""
        self._spares[link] = sandbox, time.monotonic()
        gevent.spawn(link.flush)  # once the caller has had its reply
        self._close_surplus()

    def expect(self, sandbox: Sandbox, keep_spare: Callable[[], None]) -> None:
        """Run `keep_spare` in the background. A request waits for it, since connecting anew would take longer."""
        self._connecting[sandbox.id] = gevent.spawn(keep_spare)
        self._connecting[sandbox.id].rawlink(lambda _: self._connecting.pop(sandbox.id, None))

    def take_spare(self, sandbox: Sandbox) -> GuestLink | None:
        if connecting := self._connecting.get(sandbox.id):
            connecting.join(_REVIEW_S)
        for link, (then, _) in reversed(list(self._spares.items())):
            if then.id == sandbox.id and self._spares.pop(link, None) is not None:
                if is_same_agent(then, sandbox) and link.reclaim():
                    return link
                link.close()
        return None

    @contextmanager
    def track(self, link: GuestLink, sandbox: Sandbox) -> Iterator[None]:
        """Takes the link over, to close it or keep it."""
        self._links[link] = sandbox
        try:
            yield
        finally:
            del self._links[link]
            if link.is_released:
                self.keep(link, sandbox)
            else:
                link.close()
            with suppress(RedisError):
                self._store.sandboxes.touch([sandbox])

    def _close_surplus(self) -> None:
        for link, (_, released_at) in list(self._spares.items()):
            if len(self._spares) <= _MAX_SPARES and time.monotonic() - released_at < _SPARE_S:
                break
            if self._spares.pop(link, None):
                link.close()

    def _keep_reviewing(self) -> None:
        while True:
            time.sleep(_REVIEW_S)
            self._close_surplus()
            with suppress(RedisError):  # Others report it, and streams do not need Redis.
                self._review(dict(self._links))

    def _review(self, links: dict[GuestLink, Sandbox]) -> None:
        records = self._store.sandboxes.get_many(list({sandbox.id for sandbox in links.values()}))
        current = {sandbox.id: sandbox for sandbox in records if sandbox}
        self._store.sandboxes.touch(current.values())
        for link, then in links.items():
            if then.id in current and not is_same_agent(then, current[then.id]):
                link.hang_up()
