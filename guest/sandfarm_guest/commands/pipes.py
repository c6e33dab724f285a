"""A command's standard streams, buffered so that a reader can come, go and resume at an offset."""

from __future__ import annotations

import fcntl
import os
import sys
import termios
import time

from sandfarm_guest.errors import Refusal
from sandfarm_guest.light import suppress
from sandfarm_guest.protocol import MAX_CHUNK_BYTES, WINDOW_BYTES
from sandfarm_guest.system.loop import READ, WRITE, Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CONTROL_D = b"\x04"
_GATHER_S, _LONGEST_GATHER_S = 0.001, 0.032


class Output:
    """The latest window of stdout or stderr.

    Once `hold_from` has set an offset, no byte from it on is dropped, and the pipe is left unread once those
    fill the window: that is what slows the command down. Otherwise the oldest bytes give way.
    """

    def __init__(self, loop: Loop, fd: int, on_change: Callable[[], None]) -> None:
        """An `fd` of -1 makes a stream that stays empty."""
        if fd >= 0:
            os.set_blocking(fd, False)
        self._loop = loop
        self._fd = fd
        self._on_change = on_change
        self._kept = bytearray()
        self._sealed = False
        self._is_gathering = self._was_enlarged = False
        self._small_bytes = 1024  # a quarter of what a terminal holds
        self._held_from: int | None = None
        self.start = 0
        self.hold_from(0)

    @property
    def end(self) -> int:
        return self.start + len(self._kept)

    def read(self, offset: int) -> bytes:
        first = offset - self.start
        return bytes(memoryview(self._kept)[first : first + MAX_CHUNK_BYTES])

    def hold_from(self, offset: int | None) -> None:
        self._held_from = None if offset is None else min(max(offset, self.start), self.end)
        self._update_watch()

    def seal(self) -> None:
        """Take what the command wrote before it ended.

        Processes that it left behind may hold the pipe for long. What they write is read and dropped, since
        closing the pipe would kill them with SIGPIPE.
        """
        if self._fd >= 0:
            waiting = int.from_bytes(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)), sys.byteorder)
            if waiting:
                self._kept += os.read(self._fd, waiting)
        self._sealed = True
        self._update_watch()

    def append(self, data: bytes) -> None:
        """Add the agent's own words."""
        self._kept += data

    def forget(self) -> None:
        self.start = self.end
        self._kept = bytearray()

    def _room(self) -> int:
        if self._sealed or self._held_from is None:
            return MAX_CHUNK_BYTES
        return min(MAX_CHUNK_BYTES, self._held_from + WINDOW_BYTES - self.end)

    def _update_watch(self) -> None:
        if self._fd >= 0:
            self._loop.watch(self._fd, READ if self._room() > 0 and not self._is_gathering else 0, self._on_readable)

    def _on_readable(self, _events: int) -> None:
        try:
            data = os.read(self._fd, self._room())
        except BlockingIOError:
            return
        except OSError:  # a terminal that was hung up
            data = b""
        if not data:
            self._close()
        elif not self._sealed:
            self._kept += data
            excess = max(0, len(self._kept) - WINDOW_BYTES)
            del self._kept[:excess]
            self.start += excess
            self._gather_after(len(data))
            self._update_watch()
            self._on_change()

    def _gather_after(self, read_bytes: int) -> None:
        """Let small writes pile up, since each chunk costs every process on its way."""
        if self.end > WINDOW_BYTES and not self._was_enlarged:
            self._was_enlarged = True
            with suppress(OSError):  # a terminal, or the kernel's quota
                self._small_bytes = fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, 2 * MAX_CHUNK_BYTES) // 4
        if read_bytes < self._small_bytes:
            self._is_gathering = True
            self._loop.call_later(self._gather_s(), self._stop_gathering)

    def _gather_s(self) -> float:
        return _GATHER_S

    def _stop_gathering(self) -> None:
        self._is_gathering = False
        self._update_watch()

    def _close(self) -> None:
        self._loop.watch(self._fd, 0, self._on_readable)
        os.close(self._fd)
        self._fd = -1


class TerminalOutput(Output):
    _pause_s = _GATHER_S
    _paused_at = 0.0

    def _gather_s(self) -> float:
        """A terminal passes on each line by itself. On a slow host, passing those on would starve their writer."""
        now = time.monotonic()
        is_continuous = now - self._paused_at < self._pause_s + _LONGEST_GATHER_S / 2
        self._pause_s = min(2 * self._pause_s, _LONGEST_GATHER_S) if is_continuous else _GATHER_S
        self._paused_at = now
        return self._pause_s

    def seal(self) -> None:
        """Take what the command wrote before it ended, and let go: as with ssh, the terminal ends with it."""
        if self._fd >= 0:
            limit = self.end + MAX_CHUNK_BYTES  # more than a terminal holds; a background process may write on
            with suppress(OSError):
                while self.end < limit and (data := os.read(self._fd, MAX_CHUNK_BYTES)):
                    self._kept += data
            self._close()
        super().seal()


class Input:
    """Bytes on their way into stdin. Once the command stops reading for good, they are dropped."""

    def __init__(self, loop: Loop, fd: int, on_change: Callable[[], None]) -> None:
        os.set_blocking(fd, False)
        self._loop = loop
        self._fd = fd
        self._on_change = on_change
        self._waiting = bytearray()
        self.is_complete = False
        self._received: dict[str, int] = {}  # Each writer counts its own bytes.

    def received(self, writer: str = "") -> int:
        return self._received.get(writer, 0)

    def consumed(self, writer: str) -> int:
        """At least so much. Some of what waits may be another writer's."""
        return max(0, self.received(writer) - len(self._waiting))

    @property
    def is_overfull(self) -> bool:
        return len(self._waiting) > WINDOW_BYTES

    def write(self, offset: int, data: bytes, writer: str = "") -> None:
        """Add bytes. Those that arrive twice, as after a reconnect, count once."""
        if offset > (received := self.received(writer)):
            raise Refusal("invalid_request", f"stdin: offset {offset} is past the {received} bytes received")
        fresh = data[received - offset :]
        self._received[writer] = received + len(fresh)
        self.append(fresh)

    def append(self, data: bytes) -> None:
        if not self.is_complete:
            self._waiting += data
        self._flush()

    def finish(self) -> None:
        self.is_complete = True
        self._flush()

    def abandon(self) -> None:
        self._waiting.clear()
        self.is_complete = True
        self._flush()

    def _flush(self, _events: int = 0) -> None:
        if self._waiting:
            try:
                del self._waiting[: os.write(self._fd, self._waiting)]
            except BlockingIOError:
                pass
            except OSError:  # a broken pipe, or a terminal that was hung up
                self._waiting.clear()
                self.is_complete = True
        if self._fd >= 0:
            self._loop.watch(self._fd, WRITE if self._waiting else 0, self._flush)
            if self.is_complete and not self._waiting:
                os.close(self._fd)
                self._fd = -1
        self._on_change()


class TerminalInput(Input):
    """A terminal's input cannot be closed, so its end is typed."""

    _is_within_line = False

    def append(self, data: bytes) -> None:
        if data:
            self._is_within_line = data[-1] not in b"\r\n"
        super().append(data)

    def finish(self) -> None:
        if not self.is_complete:
            self._waiting += _CONTROL_D * (2 if self._is_within_line else 1)  # The first only sends the line.
        super().finish()
