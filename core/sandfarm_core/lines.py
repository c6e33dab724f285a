"""Cuts a stream of blocks into lines."""

from collections.abc import Iterable, Iterator


class LineTooLong(Exception):
    pass


def split_lines(blocks: Iterable[bytes], limit: int | None = None) -> Iterator[bytes]:
    """Yield lines without their newline, holding no more than one of them."""
    pending = bytearray()
    for block in blocks:
        *ends, rest = block.split(b"\n")
        for piece in ends:
            line = bytes(pending + piece) if pending else piece
            pending.clear()
            if limit and len(line) > limit:
                raise LineTooLong
            yield line
        pending += rest
        if limit and len(pending) > limit:
            raise LineTooLong
    if pending:
        yield bytes(pending)
