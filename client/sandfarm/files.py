"""A sandbox's files."""

from collections.abc import Iterable, Iterator
from typing import IO

from sandfarm import calls
from sandfarm.calls import FilePath
from sandfarm.models import FileEntry
from sandfarm.transport import Transport


class Files:
    """A relative path is taken from the user's home folder."""

    def __init__(self, transport: Transport, sandbox_id: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id

    def read(self, path: FilePath, *, user: str | None = None) -> bytes:
        return self._transport.send(calls.read_file(self._sandbox_id, path, user))

    def stream(self, path: FilePath, *, user: str | None = None) -> Iterator[bytes]:
        """Read a file piece by piece."""
        with self._transport.open(calls.read_file(self._sandbox_id, path, user)) as response:
            yield from response.iter_bytes()

    def write(
        self,
        path: FilePath,
        data: str | bytes | IO[bytes] | Iterable[bytes],
        *,
        mode: int | None = None,
        user: str | None = None,
    ) -> FileEntry:
        """Write a file, making its folders. It is replaced only once all of it has arrived."""
        if read := getattr(data, "read", None):  # httpx would take its length from fstat, which is wrong for pipes
            data = map(calls.as_bytes, iter(lambda: read(256 << 10) or None, None))
        return self._transport.send(calls.write_file(self._sandbox_id, path, data, mode, user))

    def list(self, path: FilePath = "~", *, user: str | None = None) -> list[FileEntry]:
        return list(self._transport.pages(calls.list_directory(self._sandbox_id, path, user)))
