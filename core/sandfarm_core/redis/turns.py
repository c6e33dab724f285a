"""Lets one process of the fleet at a time do something. The turn of one that dies or stalls runs out."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from redis import Redis, RedisError
from redis.lock import Lock

_POLL_S = 0.05


@contextmanager
def taking_turn(redis: Redis, key: str, lease_s: float, check: Callable[[], None] = lambda: None) -> Iterator[Lock]:
    """`check` is called while it waits, and may raise."""
    turn = redis.lock(key, lease_s, _POLL_S, thread_local=False)
    while not turn.acquire(blocking_timeout=10 * _POLL_S):
        check()
    is_done = threading.Event()

    def renew() -> None:
        while not is_done.wait(lease_s / 4):
            with suppress(RedisError):
                turn.reacquire()

    threading.Thread(target=renew, name="turn", daemon=True).start()
    try:
        yield turn
    finally:
        is_done.set()
        with suppress(RedisError):
            turn.release()
