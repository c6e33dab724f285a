"""What the blocking client cannot share with the asynchronous one, which finds the same names in `on_asyncio`."""

import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Annotated, Any, TypeVar

import httpcore

from sandfarm.transport.calls import BLOCK_BYTES

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

T = TypeVar("T")

Condition = threading.Condition
Interruption = KeyboardInterrupt
Outcome = Annotated[T, "at once"]
Content = str | bytes | IO[bytes] | Iterable[bytes]
sleep = time.sleep


class Background:
    def __init__(self, work: Callable[[], None], name: str) -> None:
        threading.Thread(target=work, name=name, daemon=True).start()

    def stop(self) -> None:
        """A thread cannot be interrupted. It ends when it finds its work over."""


def settle(returned: object) -> None:
    """A callback has done its work when it returns."""


def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    return work(*arguments)


finish_in_thread = in_thread


def blocks_of(source: IO[bytes] | Iterable[bytes]) -> Iterable[bytes]:
    read = getattr(source, "read", None)
    return iter(lambda: read(BLOCK_BYTES) or None, None) if read else source


def connect(**options: Any) -> AbstractContextManager["ClientConnection"]:
    from websockets.sync.client import connect  # Short commands never need a websocket.

    opening: AbstractContextManager[ClientConnection] = connect(**options)
    return opening


def receive(websocket: "ClientConnection", timeout_s: float) -> str | bytes:
    return websocket.recv(timeout_s)


def close_when_dropped(owner: object, links: Iterable[httpcore.ConnectionInterface]) -> None:
    def close() -> None:
        for link in list(links):
            link.close()

    weakref.finalize(owner, close)


def enterable(create: T) -> T:
    return create


NetworkBackend = httpcore.SyncBackend
