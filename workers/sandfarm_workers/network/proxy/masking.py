"""Hides secrets in a reply that arrives in pieces."""

import re
from collections.abc import Collection

_PRINTABLE = bytes(range(0x20, 0x7F))  # all that a secret may hold


class Masker:
    """Overwrites with asterisks, so lengths stay as they are."""

    def __init__(self, literals: Collection[bytes]) -> None:
        self._literals = sorted(literals, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._literals)))
        self._held = b""

    def mask(self, data: bytes) -> bytes:
        if not any(literal in data for literal in self._literals):
            return data
        return self._pattern.sub(lambda match: b"*" * len(match[0]), data)

    def feed(self, data: bytes) -> bytes:
        """Return what is safe to pass on. A line's end releases all, so event streams are not delayed.

        What is held back must not depend on the secret's bytes, or guesses could be tested one byte at a time.
        """
        if not self._literals:
            return data
        data = self._held + data
        tail = data[max(0, len(data) - len(self._literals[0]) + 1) :]
        cut = len(data) - (len(tail) - len(tail.rstrip(_PRINTABLE)))
        if any(literal in data for literal in self._literals):
            for match in self._pattern.finditer(data):
                if match.start() < cut < match.end():
                    cut = match.end()
        self._held = data[cut:]
        return self.mask(data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self.mask(held)
