"""Opens a file, unpacks it, and chooses its reader."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from sandfarm.evaluations.readers.json_text import json_rows
from sandfarm.evaluations.readers.rows import MAX_BYTES, MAX_ROW_BYTES, TOO_LARGE, Row, Unreadable
from sandfarm.transport.calls import BLOCK_BYTES

_MOST_BYTES_IN_MEMORY = 32 << 20
_JSON_SUFFIXES, _TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_UNREAD_KINDS = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\xfd7zXZ": "packed with xz",
    b"BZh9": "packed with bzip2",
    b"\xff\xff\xff\xff": "an Arrow stream",
    b"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the data",
}


@dataclass(frozen=True)
class FileRows:
    rows: Iterator[Row]
    has_lines: bool = True  # Otherwise a row's place is its number.


def scratch_file() -> IO[bytes]:
    is_var_tmp_better = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)  # /tmp may be memory
    return SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir="/var/tmp" if is_var_tmp_better else None)


@contextmanager
def open_rows(path: str, *, are_samples: bool) -> Iterator[FileRows]:
    """The file is read once, so it may be a pipe."""
    with ExitStack() as stack:
        raw: Any = stack.enter_context(_opened(path))
        file = raw
        if is_packed := file.peek(2).startswith(b"\x1f\x8b"):
            file = stack.enter_context(gzip.open(file))
        head, name = file.peek(BLOCK_BYTES), path.lower().removesuffix(".gz")
        for magic, kind in _UNREAD_KINDS.items():
            if head.startswith(magic):
                raise Unreadable(f"it is {kind}; give JSON, JSON Lines, Parquet, CSV or TSV, plain or gzipped")
        if head.startswith(b"PAR1") or name.endswith(".parquet"):
            if not find_spec("pyarrow"):
                raise Unreadable("Parquet needs the extra `parquet` of sandfarm-client: pip install 'pyarrow>=18'")
            from sandfarm.evaluations.readers.parquet import parquet_rows

            if is_packed or not file.seekable():  # Parquet is read from its end.
                file = _copy(file, stack.enter_context(scratch_file()))
            yield FileRows(parquet_rows(file), has_lines=False)
        else:
            rows = _text_rows(file, head, name, are_samples)
            yield FileRows(_unless_far_too_large(rows, path, raw, file) if is_packed and raw.seekable() else rows)


@contextmanager
def open_program(path: str, task_id: str) -> Iterator[FileRows]:
    with _opened(path) as file:
        solution = _decoded(file, "utf-8-sig").read(MAX_ROW_BYTES)
        yield FileRows(iter([(1, json.dumps({"task_id": task_id, "solution": solution}, ensure_ascii=False))]))


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb", buffering=BLOCK_BYTES) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Unreadable(f"the gzip data is damaged: {error}") from None
    except UnicodeDecodeError as error:
        raise Unreadable(f"it is not valid {error.encoding.upper()}; save the file as UTF-8") from None
    except OSError as error:
        if error.filename != path:  # such as a full disk, which is not this file's fault
            raise
        raise Unreadable(str(error.strerror)) from None


def _text_rows(file: IO[bytes], head: bytes, name: str, are_samples: bool) -> Iterator[Row]:
    encoding = json.detect_encoding(head)
    looks_like_json = head.decode(encoding, "replace").lstrip()[:1] in ("{", "[", "")
    if name.endswith(_JSON_SUFFIXES) or (looks_like_json and not name.endswith(_TABLE_SUFFIXES)):
        return json_rows(_decoded(file, encoding), are_samples=are_samples)
    from sandfarm.evaluations.readers.tables import table_rows

    return table_rows(_decoded(file, encoding, newline=""), are_samples=are_samples)


def _unless_far_too_large(rows: Iterator[Row], path: str, packed: IO[bytes], unpacked: IO[bytes]) -> Iterator[Row]:
    """If the first rows point past the limit, the file is measured, which is quicker than copying 8 GiB to find out."""
    for row in rows:
        yield row
        del row  # It may be huge, and so may the next.
        if unpacked.tell() > _MOST_BYTES_IN_MEMORY:
            break
    else:
        return
    if unpacked.tell() / packed.tell() * os.path.getsize(path) > MAX_BYTES / 4:  # Reading ahead blurs the ratio.
        with gzip.open(path) as whole:
            while whole.read(BLOCK_BYTES):
                if whole.tell() > MAX_BYTES:
                    raise Unreadable(TOO_LARGE)
    yield from rows


def _decoded(file: IO[bytes], encoding: str, newline: str | None = None) -> io.TextIOWrapper:
    """Bytes that are not valid survive as surrogates, so that the row which holds them can be named."""
    return io.TextIOWrapper(file, encoding, errors="surrogateescape", newline=newline)


def _copy(source: IO[bytes], target: IO[bytes]) -> IO[bytes]:
    while block := source.read(BLOCK_BYTES):
        if target.tell() + len(block) > MAX_BYTES:
            raise Unreadable(TOO_LARGE)
        target.write(block)
    return target
