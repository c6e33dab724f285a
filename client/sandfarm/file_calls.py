"""Requests about a sandbox's files, and the state of a watch."""

import json
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from sandfarm import errors
from sandfarm.calls import Call, FilePath, Page, Reply, as_bytes, path_of, read_bytes, read_one, read_page
from sandfarm.file_models import FileChange
from sandfarm.models import FileEntry, parse

if TYPE_CHECKING:
    from sandfarm.packing import Packer

T = TypeVar("T")

_read_entry = read_one(FileEntry)


def _read_nothing(_: Reply) -> None:
    pass


def _octal(mode: int | None) -> str | None:
    return None if mode is None else f"{mode:03o}"


class FileCalls:
    def __init__(self, sandbox_id: str) -> None:
        self._root = path_of("sandboxes", sandbox_id, "/files")

    def read(self, path: FilePath, user: str | None) -> Call[bytes]:
        return self._call("GET", "", read_bytes, path, user)

    def write(self, path: FilePath, data: Any, mode: int | None, user: str | None) -> Call[FileEntry]:
        is_whole = isinstance(data, str | bytes | bytearray | memoryview)
        content = as_bytes(data) if is_whole else data
        return self._call("PUT", "", _read_entry, path, user, content, is_whole, mode=_octal(mode))

    def list(self, path: FilePath, depth: int, user: str | None) -> Call[Page[FileEntry]]:
        return self._call("GET", "/entries", read_page(FileEntry), path, user, depth=None if depth == 1 else depth)

    def stat(self, path: FilePath, follow_symlinks: bool, user: str | None) -> Call[FileEntry]:
        return self._call("GET", "/entry", _read_entry, path, user, follow_symlinks=follow_symlinks)

    def mkdir(self, path: FilePath, mode: int | None, exist_ok: bool, user: str | None) -> Call[FileEntry]:
        options = {"mode": _octal(mode), "exist_ok": exist_ok}
        return self._call("POST", "/directory", _read_entry, path, user, None, exist_ok, **options)

    def move(self, path: FilePath, destination: FilePath, user: str | None) -> Call[FileEntry]:
        return self._call("POST", "/move", _read_entry, path, user, None, False, destination=os.fspath(destination))

    def remove(self, path: FilePath, recursive: bool, missing_ok: bool, user: str | None) -> Call[None]:
        return self._call("DELETE", "", _read_nothing, path, user, None, missing_ok, recursive=recursive)

    def download(self, path: FilePath, entry: FileEntry, user: str | None) -> Call[None]:
        return self._call("GET", "/archive" if entry.type == "directory" else "", _read_nothing, path, user)

    def upload(self, path: FilePath, packer: "Packer", blocks: Any, user: str | None) -> Call[FileEntry]:
        if not packer.is_folder:
            return self.write(path, blocks, packer.mode, user)
        return self._call("PUT", "/archive", _read_entry, path, user, blocks, False)

    def watch(self, path: FilePath, recursive: bool, user: str | None, timeout: float | None) -> Call[None]:
        return self._call("GET", "/events", _read_nothing, path, user, recursive=recursive, timeout=timeout)

    def _call(
        self,
        method: str,
        rest: str,
        read: Callable[[Reply], T],
        path: FilePath,
        user: str | None,
        content: Any = None,
        repeatable: bool = True,
        /,
        **query: Any,
    ) -> Call[T]:
        query |= {"path": os.fspath(path), "user": user}
        return Call(method, self._root + rest, read, query=query, content=content, repeatable=repeatable)


def is_missing_file(error: errors.SandfarmError) -> bool:
    """A missing sandbox is `NotFound` too."""
    return error.code == "file_not_found"


class ChangeReader:
    """Reads a watch's events. A connection that takes the place of a broken one begins with an `overflow`."""

    def __init__(self, call_for: Callable[[float | None], Call[None]], timeout: float | None) -> None:
        self._call_for = call_for
        self._timeout = timeout
        self._began_at: float | None = None
        self._name = ""
        self.is_finished = False

    def resume(self) -> Call[None]:
        if self._timeout is None or self._began_at is None:
            return self._call_for(self._timeout)
        return self._call_for(max(0.001, self._began_at + self._timeout - time.monotonic()))

    def feed(self, line: str) -> list[FileChange | None]:
        """None stands for the moment from which changes are seen."""
        field, _, value = line.partition(": ")
        if field == "event":
            self._name = value
        elif field == "data":
            match self._name:
                case "ready" if self._began_at is None:
                    self._began_at = time.monotonic()
                    return [None]
                case "ready":
                    return [FileChange("overflow", ".", is_directory=True)]
                case "change":
                    return [parse(FileChange, json.loads(value))]
                case "error":
                    raise errors.from_reply(json.loads(value))
                case "end":
                    self.is_finished = True
        return []

    def on_close(self) -> None:
        if not self.is_finished:
            raise errors.unavailable("the watch broke off")
