"""What a job or a shard has to work with, and how it ends."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from sandfarm_core.guest.link import GuestLink
from sandfarm_core.guest.messages import Attached, Exit, Gap, StdinAck
from sandfarm_core.records import Failure, SavedState, Task, Template
from sandfarm_core.storage.objects import ObjectStore
from sandfarm_core.store import Store
from sandfarm_guest.protocol import MAX_CHUNK_BYTES, STDIN, STREAM_NAMES, WINDOW_BYTES, Chunk, ProtocolError
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.host.leases import Superseded
from sandfarm_workers.host.machine import Tenant
from sandfarm_workers.sandboxes.tenancy import Tenancy
from sandfarm_workers.volumes.images import Draft, HostVolumes

_ANSWER_S = 60


@dataclass(frozen=True)
class Outcome:
    """An attempt that raises instead is a fault of the farm, and is repeated."""

    result: str | None
    failure: Failure | None = None  # the task's own fault, which repeating would not mend
    verdicts: Mapping[str, int] | None = None
    contents: Mapping[str, SavedState] | None = None  # of the volumes that it writes


@dataclass(frozen=True)
class Attempt:
    task: Task
    store: Store
    objects: ObjectStore
    cache: Cache
    tenancy: Tenancy
    is_stopping: Callable[[], bool]
    volumes: HostVolumes
    draft: Draft

    @contextmanager
    def fresh_sandbox(self, env: dict[str, str], template: Template | None = None) -> Iterator[Callable[[], GuestLink]]:
        """Yields a function that opens a link to the agent. A cancel removes the machine, which breaks its links."""
        task, template = self.task, template or self.task.template
        try:
            images = partial(self.volumes.fetch, task) if task.mounts else None
            machine = self.tenancy.provide(Tenant.of(task, template.network), template, task.shape, env, volumes=images)
            self.volumes.note_start(task, machine)
            # While it had no machine, this host may have been cut off, and the fence had nothing to stop.
            (latest,) = self.store.tasks.get_many([task.id])
            if self.is_stopping() or not latest or (latest.epoch, latest.host) != (task.epoch, task.host):
                raise Superseded
            yield lambda: self.tenancy.agent.link(machine, _ANSWER_S)
        finally:
            self.tenancy.remove(task.id, task.epoch)

    def capture_volumes(self) -> None:
        """The last thing to do in a fresh sandbox. `draft` can then upload them."""
        if self.task.writes_volumes:
            if (machine := self.tenancy.machine(self.task.id, self.task.epoch)) is None:
                raise Superseded
            self.tenancy.pause(machine)
            self.volumes.backend.flush_volumes(machine)
            with self.volumes.room.taking(self.draft.room_needed(machine)):
                self.draft.copy(machine)


class Command:
    """Starts a command and follows it. It gets its input while its events are read."""

    def __init__(self, link: GuestLink, stdin: Iterable[bytes] | None, **options: Any) -> None:
        link.ask(Attached, "start", fingerprint="", attach=True, keep_stdin_open=stdin is not None, **options)
        self._link = link
        self._unsent = None if stdin is None else _chunks(stdin)
        self._sent = 0
        self.offsets = dict.fromkeys(STREAM_NAMES, 0)

    def next_event(self, timeout_s: float) -> Chunk | StdinAck | Exit:
        event = self._link.command_event(self.offsets, timeout_s)
        if isinstance(event, Gap):
            raise ProtocolError("a gap in output that it was to hold")
        if isinstance(event, StdinAck):
            try:
                self._feed(event.offset)
            except TimeoutError as error:  # Callers take that one for "no event yet".
                raise ConnectionResetError("the agent stopped taking input") from error
        return event

    def _feed(self, consumed: int) -> None:
        """Send only what the window allows, so that this never waits for a command that waits to be read."""
        while self._unsent and self._sent + MAX_CHUNK_BYTES <= consumed + WINDOW_BYTES:
            if chunk := next(self._unsent, None):
                self._link.send(Chunk(STDIN, self._sent, chunk))
                self._sent += len(chunk)
            else:
                self._link.send({"type": "close_stdin"})
                self._unsent = None


def _chunks(blocks: Iterable[bytes]) -> Iterator[bytes]:
    for block in blocks:
        for start in range(0, len(block), MAX_CHUNK_BYTES):
            yield block[start : start + MAX_CHUNK_BYTES]
