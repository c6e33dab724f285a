"""The connections that this process has open to agents.

They keep their sandboxes from counting as idle. And a memory snapshot kills them without closing them, so they are
hung up here, which lets their users notice.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import RedisError

from sandfarm_core.guest_link import GuestLink
from sandfarm_core.records import Sandbox
from sandfarm_core.store import Store

MIN_IDLE_TIMEOUT_S = 2
_REVIEW_S = MIN_IDLE_TIMEOUT_S / 4


def is_same_agent(then: Sandbox, now: Sandbox) -> bool:
    """Whether a connection made at the time of one record is still good at the time of the other."""
    return (then.epoch, then.resets, then.host) == (now.epoch, now.resets, now.host)


class OpenLinks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._links: dict[GuestLink, Sandbox] = {}
        threading.Thread(target=self._keep_reviewing, name="links", daemon=True).start()

    @contextmanager
    def track(self, link: GuestLink, sandbox: Sandbox) -> Iterator[None]:
        self._links[link] = sandbox
        try:
            yield
        finally:
            del self._links[link]
            with suppress(RedisError):
                self._store.sandboxes.touch([sandbox])

    def _keep_reviewing(self) -> None:
        while True:
            time.sleep(_REVIEW_S)
            with suppress(RedisError):  # Others report it, and streams do not need Redis.
                self._review(dict(self._links))

    def _review(self, links: dict[GuestLink, Sandbox]) -> None:
        records = self._store.sandboxes.get_many(list({sandbox.id for sandbox in links.values()}))
        current = {sandbox.id: sandbox for sandbox in records if sandbox}
        self._store.sandboxes.touch(current.values())
        for link, then in links.items():
            if then.id in current and not is_same_agent(then, current[then.id]):
                link.hang_up()
