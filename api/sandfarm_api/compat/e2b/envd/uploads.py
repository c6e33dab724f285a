"""Takes an upload's body apart as it arrives, in bounded memory."""

import time
import zlib
from collections.abc import Iterable, Iterator

from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.sansio import multipart

from sandfarm_core.errors import RequestError, invalid
from sandfarm_guest.protocol import MAX_CHUNK_BYTES

MAX_PARTS = 10_000
_MAX_BUFFERED_BYTES = 2 * MAX_CHUNK_BYTES  # a block, and the headers of a part
_GZIP = zlib.MAX_WBITS | 16


def gunzip(blocks: Iterable[bytes], most_bytes: int) -> Iterator[bytes]:
    """A stream that is cut short or damaged is an error, never a shorter file."""
    inflater, size = zlib.decompressobj(_GZIP), 0
    for block in blocks:
        rest, may_hold_more = block, False
        while rest or may_hold_more:
            if inflater.eof:  # Another member follows.
                inflater = zlib.decompressobj(_GZIP)
            try:
                data = inflater.decompress(rest, MAX_CHUNK_BYTES)
            except zlib.error as error:
                raise invalid("body", f"is not gzip: {error}") from None
            rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            may_hold_more = len(data) == MAX_CHUNK_BYTES and not inflater.eof
            size += len(data)
            if size > most_bytes:
                raise RequestError("disk_full", f"body: unpacks to more than the sandbox's disk of {most_bytes} bytes")
            if data:
                yield data
            time.sleep(0)  # One block can keep this busy for long.
    if not inflater.eof:
        raise invalid("body", "its gzip stream is cut short")


def file_parts(blocks: Iterable[bytes], boundary: bytes) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yield the file name, which may be empty, and the bytes of each part that is named `file`."""
    events = _events(blocks, boundary)
    for event in events:
        if isinstance(event, multipart.File | multipart.Field) and event.name == "file":
            yield event.filename if isinstance(event, multipart.File) else "", _content(events)


def _content(events: Iterator[multipart.Event]) -> Iterator[bytes]:
    for event in events:
        assert isinstance(event, multipart.Data)
        yield from (event.data[at : at + MAX_CHUNK_BYTES] for at in range(0, len(event.data), MAX_CHUNK_BYTES))
        if not event.more_data:
            return


def _events(blocks: Iterable[bytes], boundary: bytes) -> Iterator[multipart.Event]:
    decoder, rest = multipart.MultipartDecoder(boundary, _MAX_BUFFERED_BYTES, max_parts=MAX_PARTS), iter(blocks)
    try:
        while not isinstance(event := decoder.next_event(), multipart.Epilogue):
            if isinstance(event, multipart.NeedData):
                decoder.receive_data(next(rest, None))
            else:
                yield event
    except ValueError as error:
        raise invalid("body", f"is not whole multipart data: {error}") from None
    except RequestEntityTooLarge:
        raise RequestError("too_large", f"body: has over {MAX_PARTS} parts, or too much outside them") from None
