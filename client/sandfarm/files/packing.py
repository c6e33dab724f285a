"""Turns a local file or folder into the body of an upload."""

import os
import posixpath
import stat
import sys
import tarfile
from collections.abc import Iterator

from sandfarm.errors import SandfarmError
from sandfarm.files.models import ProgressCallback, Transfer
from sandfarm.transport.calls import BLOCK_BYTES

MODE_MASK = 0o755 if sys.platform == "win32" else 0o7777  # Windows says that everyone may write everything.
_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}


class Packer:
    def __init__(self, source: str, on_progress: ProgressCallback | None) -> None:
        self._source = source
        self._on_progress = on_progress or (lambda _: None)
        status = os.stat(source)
        self.is_folder = stat.S_ISDIR(status.st_mode)
        # A pipe's permissions say nothing of what comes through it.
        self.mode = status.st_mode & 0o777 & MODE_MASK if stat.S_ISREG(status.st_mode) else None
        self.transfer = Transfer(total_bytes=None if self.mode is None else status.st_size)
        if self.is_folder:
            sizes = (s.st_size for _, s, first_name in self._walk() if stat.S_ISREG(s.st_mode) and not first_name)
            self.transfer.total_bytes = sum(sizes)

    def blocks(self) -> Iterator[bytes]:
        """A file's bytes, or a tar archive of what a folder holds."""
        return _coalesced(self._archive()) if self.is_folder else self._file()

    def _file(self) -> Iterator[bytes]:
        with open(self._source, "rb") as file:
            while block := file.read(BLOCK_BYTES):
                yield self._counted(block)
        self.transfer.files += 1

    def _archive(self) -> Iterator[bytes]:
        for name, status, first_name in self._walk():
            path, member = os.path.join(self._source, name), tarfile.TarInfo(name)
            if stat.S_IFMT(status.st_mode) not in _TYPES:
                self.transfer.skipped[name] = "it is not a file, a folder or a symbolic link"
                continue
            member.type = _TYPES[stat.S_IFMT(status.st_mode)]
            member.mode, member.mtime = status.st_mode & MODE_MASK, int(status.st_mtime)
            member.linkname = os.readlink(path).replace(os.sep, "/") if member.issym() else ""
            if first_name:
                member.type, member.linkname = tarfile.LNKTYPE, first_name
                self.transfer.files += 1
            member.size = status.st_size if member.isreg() else 0
            yield member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
            if member.isreg():
                yield from self._contents(path, member.size)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _contents(self, path: str, size: int) -> Iterator[bytes]:
        with open(path, "rb") as file:
            for start in range(0, size, BLOCK_BYTES):
                wanted = min(BLOCK_BYTES, size - start)
                if len(block := file.read(wanted)) < wanted:
                    raise SandfarmError(f"{path} shrank while it was read")
                yield self._counted(block)
        self.transfer.files += 1
        yield bytes(-size % tarfile.BLOCKSIZE)

    def _counted(self, block: bytes) -> bytes:
        self.transfer.bytes += len(block)
        self._on_progress(self.transfer)
        return block

    def _walk(self) -> Iterator[tuple[str, os.stat_result, str | None]]:
        """Each name and its status, with the name under which the same file came before."""
        first_names: dict[tuple[int, int], str] = {}
        folders = [""]
        while folders:
            folder = folders.pop()
            for child in sorted(os.listdir(os.path.join(self._source, folder))):
                name = posixpath.join(folder, child)
                status = os.lstat(os.path.join(self._source, name))
                yield name, status, first_names.get(inode := (status.st_dev, status.st_ino))
                if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                    first_names.setdefault(inode, name)
                if stat.S_ISDIR(status.st_mode):
                    folders.append(name)


def _coalesced(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Many small files would otherwise cost a packet for each header."""
    block = bytearray()
    for piece in pieces:
        block += piece
        if len(block) >= BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    if block:
        yield bytes(block)
