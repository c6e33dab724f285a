"""What a sandbox uses. Reading it neither wakes the sandbox nor keeps it awake."""

from dataclasses import dataclass
from datetime import datetime

from sandfarm.calls import WAIT_S, Call, Page, path_of, read_page, wait_header
from sandfarm.transport import Transport

Moment = datetime | float  # or Unix seconds


@dataclass(frozen=True)
class Usage:
    """A value is None if only the sandbox's agent knows it, and that did not answer."""

    sampled_at: datetime
    cpus: int
    cpu_percent: float  # 100 is all of its CPUs
    memory_used_bytes: int | None  # without the cache of files
    memory_cache_bytes: int | None
    memory_total_bytes: int
    disk_used_bytes: int | None
    disk_total_bytes: int


def latest_call(sandbox_id: str) -> Call[Page[Usage]]:
    return Call("GET", _path(sandbox_id), read_page(Usage), {"limit": 1}, wait_header(WAIT_S))


def history_call(sandbox_id: str, start: Moment | None, end: Moment | None) -> Call[Page[Usage]]:
    return Call("GET", _path(sandbox_id), read_page(Usage), {"start": _seconds(start), "end": _seconds(end)})


def _path(sandbox_id: str) -> str:
    return path_of("sandboxes", sandbox_id, "/metrics")


def _seconds(moment: Moment | None) -> str | None:
    if moment is None:
        return None
    return f"{max(0, moment.timestamp() if isinstance(moment, datetime) else moment):.3f}"


class Metrics:
    def __init__(self, transport: Transport, sandbox_id: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id

    def latest(self) -> Usage | None:
        """Waits for a new sandbox's first sample. None if it ended or was suspended, and no sample is kept."""
        samples, _ = self._transport.send(latest_call(self._sandbox_id))
        return samples[0] if samples else None

    def history(self, *, start: Moment | None = None, end: Moment | None = None) -> list[Usage]:
        """The samples that are kept, oldest first. Both ends are included."""
        samples, _ = self._transport.send(history_call(self._sandbox_id, start, end))
        return samples[::-1]
