"""Reading, writing and listing files with the permissions of one of the sandbox's users."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from sandfarm_guest.connection import Connection, Handler
from sandfarm_guest.errors import Refusal
from sandfarm_guest.protocol import FILE, MAX_CHUNK_BYTES, Chunk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandfarm_guest.accounts import Account
    from sandfarm_guest.protocol import Message

_TYPE_NAMES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


def _require_regular(status: os.stat_result, path: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise Refusal("invalid_request", f"path: {path} is {kind}")


def _entry(path: str, status: os.stat_result) -> Message:
    return {
        "name": os.path.basename(path),
        "path": path,
        "type": _TYPE_NAMES.get(stat.S_IFMT(status.st_mode), "other"),
        "size": min(status.st_size, 1 << 61),  # Anyone can make a file whose size or time the host would refuse.
        "mode": stat.S_IMODE(status.st_mode),
        "modified_at": min(max(status.st_mtime_ns // 1_000_000, -(1 << 44)), 1 << 46),
    }


def list_directory(account: Account, path: str, after: str, limit: int) -> Message:
    """List the names that sort after a given one, which travels as hexadecimal bytes."""
    entries = []
    try:
        with account:
            names = sorted(name for name in map(os.fsencode, os.listdir(path)) if name > bytes.fromhex(after))
            for name in names[:limit]:
                child = os.path.join(path, os.fsdecode(name))
                with suppress(FileNotFoundError):  # removed since it was listed
                    entries.append(_entry(child, os.lstat(child)))
    except OSError as error:
        raise Refusal.of(error, path) from None
    return {"entries": entries, "more_after": names[limit - 1].hex() if len(names) > limit else None}


class Download(Handler):
    def __init__(self, connection: Connection, account: Account, path: str) -> None:
        self._connection = connection
        self._path = path
        self._offset = 0
        try:
            with account:
                _require_regular(os.stat(path), path)
                self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise Refusal.of(error, path) from None
        connection.send({"type": "ok"})

    def on_room(self) -> None:
        while self._connection.has_room:
            try:
                data = os.read(self._fd, MAX_CHUNK_BYTES)
            except OSError as error:
                raise Refusal.of(error, self._path) from None
            if not data:
                self._connection.send({"type": "end"})
                self._connection.hand_to(Handler())
                return
            self._connection.send(Chunk(FILE, self._offset, data))
            self._offset += len(data)

    def on_detach(self) -> None:
        os.close(self._fd)


class Upload(Handler):
    """Writes beside the target and renames at the end, so a broken upload leaves the old file whole."""

    def __init__(self, connection: Connection, account: Account, path: str, mode: int | None) -> None:
        if path.endswith("/"):
            raise Refusal("invalid_request", f"path: {path} is a directory")
        self._connection = connection
        self._account = account
        self._path = path
        try:
            with account:
                self._target = os.path.realpath(path)
                self._draft = os.path.join(os.path.dirname(self._target), f".sandfarm-{os.urandom(8).hex()}")
                self._open_draft(mode)
        except OSError as error:
            raise Refusal.of(error, path) from None
        connection.send({"type": "ok"})

    def _open_draft(self, mode: int | None) -> None:
        try:
            old = os.stat(self._target)
        except FileNotFoundError:
            old = None
            os.makedirs(os.path.dirname(self._target), exist_ok=True)
        if old:
            _require_regular(old, self._path)
            os.close(os.open(self._target, os.O_WRONLY | os.O_NONBLOCK))  # A rename would ignore its permissions.
        self._fd = os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        if old:
            with suppress(PermissionError):
                os.fchown(self._fd, old.st_uid, old.st_gid)
        self._mode = mode if mode is not None else stat.S_IMODE(old.st_mode) if old else 0o644

    def on_frame(self, frame: Message | Chunk) -> None:
        try:
            with self._account:
                if isinstance(frame, Chunk):
                    rest = memoryview(frame.data)
                    while rest:
                        rest = rest[os.write(self._fd, rest) :]
                    return
                os.fchmod(self._fd, self._mode)
                os.rename(self._draft, self._target)
        except OSError as error:
            raise Refusal.of(error, self._path) from None
        self._connection.send({"type": "ok", "entry": _entry(self._path, os.fstat(self._fd))})
        self._connection.hand_to(Handler())

    def on_detach(self) -> None:
        os.close(self._fd)
        with suppress(OSError), self._account:
            os.unlink(self._draft)
