"""One piece of code to run, and the lines of E2B's protocol that report on it."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any

MAX_OUTPUT_BYTES = 16 << 20
_MAX_ERROR_CHARS = 32_000


class Cell:
    def __init__(self, code: str, env: dict[str, str], timeout_s: float | None, write: Callable[[str], None]) -> None:
        self.code = code
        self.env = env
        self.timeout_s = timeout_s
        self.stopped = asyncio.Event()  # by its timeout, or because its client has left
        self._write = write
        self._room_bytes = MAX_OUTPUT_BYTES
        self._is_truncated = False
        self._error: dict[str, str] | None = None
        self._reason = "ok"

    def send(self, kind: str, **fields: Any) -> None:
        self._write(_line(kind, **fields))

    def print(self, stream: str, text: str) -> None:
        if text and not self._is_truncated:
            self._send_if_room(_line(stream, text=text, timestamp=time.time_ns()))

    def show(self, formats: dict[str, Any], *, is_main: bool) -> None:
        self._send_if_room(_line("result", is_main_result=is_main, **formats))

    def warn(self, text: str) -> None:
        self.send("stderr", text=f"sandfarm: {text}\n", timestamp=time.time_ns())

    def fail(self, name: str, value: str, traceback: str = "", *, reason: str = "error") -> None:
        """A later failure replaces an earlier one. A timeout keeps the traceback, which shows where the cell was."""
        traceback = traceback or (self._error["traceback"] if self._error else "")
        self._error = {"name": name, "value": value[:_MAX_ERROR_CHARS], "traceback": traceback[-_MAX_ERROR_CHARS:]}
        self._reason = reason

    def finish(self) -> None:
        if self._error:
            self.send("error", **self._error)
        self.send("end_of_execution", reason=self._reason, truncated=self._is_truncated)

    def _send_if_room(self, line: str) -> None:
        """The limit bounds the memory that a slow client costs, so that no output need be held back."""
        if len(line) <= self._room_bytes:
            self._room_bytes -= len(line)
            self._write(line)
        elif not self._is_truncated:
            self._is_truncated = True
            self.warn(f"the cell's output is over {MAX_OUTPUT_BYTES >> 20} MiB, and the rest is left out")


def _line(kind: str, **fields: Any) -> str:
    return json.dumps({"type": kind, **fields}) + "\n"  # ASCII, since clients also split lines at U+2028
