"""What can be done to a sandbox's files. Bytes stream through, and no path is ever opened on a host."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from sandfarm_api.farm import Farm
from sandfarm_api.guests import guest_link
from sandfarm_core.guest_link import Entry, FileChange, GuestLink, Listing, Measured, Ok, Written
from sandfarm_core.records import Sandbox

T = TypeVar("T")

_POLL_S = 0.25


class WatchNotice(Enum):
    READY = auto()  # Every change from now on is reported.
    QUIET = auto()  # Nothing has happened for a while.


@dataclass(frozen=True)
class GuestFiles:
    """The files as one user sees them. By default that is the template's user."""

    farm: Farm
    project: str
    sandbox_id: str
    user: str | None = None

    def read(self, path: str) -> Iterator[bytes]:
        with self._link() as link:
            link.ask(Ok, "read_file", path=path, user=self.user)
            yield from link.file_blocks()

    def write(self, path: str, blocks: Iterable[bytes], mode: int | None = None) -> Entry:
        with self._link() as link:
            link.ask(Ok, "write_file", path=path, user=self.user, mode=mode)
            return link.send_blocks(blocks)

    def read_archive(self, path: str, on_size: Callable[[int], object]) -> Iterator[bytes]:
        """`on_size` hears the size of all files before the first block, if that is quickly known."""
        with self._link() as link:
            if (file_bytes := link.ask(Measured, "read_archive", path=path, user=self.user).file_bytes) is not None:
                on_size(file_bytes)
            yield from link.file_blocks()

    def write_archive(self, path: str, blocks: Iterable[bytes]) -> Entry:
        with self._link() as link:
            link.ask(Ok, "write_archive", path=path, user=self.user)
            return link.send_blocks(blocks)

    def list(self, path: str, *, depth: int = 1, cursor: str = "", limit: int = 500) -> Listing:
        with self._link() as link:
            if depth > 1:
                link.require_version(2, "a depth")
            return link.ask(
                Listing, "list_directory", path=path, user=self.user, depth=depth, after=cursor, limit=limit
            )

    def stat(self, path: str, *, follow_symlinks: bool = False) -> Entry:
        return self._ask(Written, "stat", path, follow_symlinks=follow_symlinks).entry

    def make_directory(self, path: str, *, mode: int | None = None, exist_ok: bool = False) -> Entry:
        return self._ask(Written, "make_directory", path, mode=mode, exist_ok=exist_ok).entry

    def move(self, path: str, destination: str) -> Entry:
        return self._ask(Written, "move", path, destination=destination).entry

    def remove(self, path: str, *, recursive: bool = False) -> None:
        self._ask(Ok, "remove", path, recursive=recursive)

    def watch(self, path: str, *, recursive: bool, timeout_s: float | None) -> Iterator[FileChange | WatchNotice]:
        """Go on until the folder is gone or the time is up. After a snapshot, begin anew with an `overflow`."""
        first: FileChange | WatchNotice = WatchNotice.READY
        sandbox = self.farm.running_sandbox(self.project, self.sandbox_id)
        deadline = time.monotonic() + (timeout_s or float("inf"))
        while True:
            with guest_link(self.farm, sandbox) as link:
                link.ask(Ok, "watch", path=path, user=self.user, recursive=recursive)
                yield first
                with suppress(ConnectionError):
                    yield from self._changes(link, sandbox, deadline)
                    return
            first = FileChange("overflow", ".", is_directory=True)
            time.sleep(_POLL_S)
            while self._is_asleep():  # A watch does not undo a suspend.
                if time.monotonic() >= deadline:
                    return
                yield WatchNotice.QUIET
                time.sleep(1)
            sandbox = self.farm.running_sandbox(self.project, self.sandbox_id)

    def _changes(self, link: GuestLink, sandbox: Sandbox, deadline: float) -> Iterator[FileChange | WatchNotice]:
        while (left_s := deadline - time.monotonic()) > 0:
            try:
                changes = link.file_changes(min(left_s, self.farm.settings.heartbeat_s))
            except TimeoutError:
                latest = self._record()
                if latest.ended_at or latest.epoch != sandbox.epoch:  # A dead host closes nothing.
                    raise ConnectionResetError from None
                yield WatchNotice.QUIET
                continue
            if changes is None:
                return
            yield from changes

    def _is_asleep(self) -> bool:
        sandbox = self._record()
        return not (sandbox.ended_at or sandbox.takes_calls)

    def _record(self) -> Sandbox:
        return self.farm.store.sandboxes.get(self.project, self.sandbox_id)

    def _ask(self, reply: type[T], request: str, path: str, **fields: Any) -> T:
        with self._link() as link:
            return link.ask(reply, request, path=path, user=self.user, **fields)

    def _link(self) -> AbstractContextManager[GuestLink]:
        return guest_link(self.farm, self.farm.running_sandbox(self.project, self.sandbox_id))
