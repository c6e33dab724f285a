"""The records that the farm keeps in Redis, as JSON. Times are milliseconds on Redis's clock.

`redis/bookkeeping.py` adds the fields that only Lua reads.
"""

import secrets
import shlex
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from sandfarm_core.states import (
    EndReason,
    EvaluationOutcome,
    HostState,
    Isolation,
    OperationKind,
    OperationState,
    SandboxState,
    TaskKind,
    Verdict,
)

# The format of every record. Add fields with defaults; anything else needs a new version and a migration.
RECORD_VERSION = 1
Version = Literal[1]
Role = Literal["operator", "member", "read-only"]
IdleAction = Literal["pause", "suspend"]
# `keep` is whatever keeps its processes: a microVM is suspended, and a container is paused.
ExpiryAction = Literal["end", "pause", "suspend", "suspend_disk", "keep"]
NoticeCode = Literal[
    "processes_lost",
    "host_disk_low",
    "writes_lost",
    "checkpoint_failed",
    "restored_from_checkpoint",
    "volume_not_stored",
    "volume_writes_lost",
]
MAX_MOUNTS = 4  # of volumes in one sandbox. A microVM has that many spare drives.
BASE_TEMPLATE, POLYGLOT_TEMPLATE = "base", "polyglot"
MAX_ENV_BYTES = 120_000  # of all of a sandbox's or a command's variables


def new_id(prefix: str) -> str:
    """Lowercase letters and digits only, so that an id can be part of a host name."""
    return prefix + secrets.token_hex(10)


class Shape(Struct, frozen=True):
    cpus: int
    memory_mib: int
    disk_mib: int


class Startup(Struct, frozen=True, kw_only=True):
    """What a template runs before a machine of it counts as started."""

    command: str | tuple[str, ...] | None = None  # keeps running; a line for the shell, or a program and its arguments
    ready: str | tuple[str, ...] | None = None  # is repeated until it succeeds
    timeout_s: float = 60


def shell_line(command: str | tuple[str, ...] | None) -> str:
    return shlex.join(command) if isinstance(command, tuple) else command or ""


class Template(Struct, frozen=True, kw_only=True):
    version: Version = 1
    name: str
    release: str  # the key of its image among the artifacts
    user: str = "user"
    cwd: str | None = None
    env: dict[str, str] = {}
    shell: list[str] | None = None  # for the RUN steps of a template that is built from this one
    startup: Startup | None = None
    network: str | None = None  # JSON of the default egress policy
    needs_microvm: bool = False


class IdlePolicy(Struct, frozen=True):
    timeout_s: float
    action: IdleAction


class SavedState(Struct, frozen=True, kw_only=True):
    """A sandbox's disk and perhaps its memory, or a volume's image, in the chunk store's folder `saved/ID`."""

    id: str
    manifest_sha256: str = ""  # only if version 1 of the store took it
    size_bytes: int  # as stored, with what it shares
    isolation: Isolation
    memory: bool
    host_kind: str  # of the hosts that can load its memory
    host: str  # the one that made it, and likely has a copy
    disk_faults: int = 0  # that the guest in its memory has counted
    saved_at: int = 0  # It has all that was written until then.
    is_local: bool = False  # It is not in the store, so only its host can start from it.


class VolumeMount(Struct, frozen=True, kw_only=True, omit_defaults=True):
    volume_id: str
    name: str
    size_mib: int
    path: str
    is_read_only: bool = False
    saved: SavedState | None = None  # what its next machine starts with; without it, an empty image


class Notice(Struct, frozen=True):
    """Something that the farm did to a sandbox, or that befell it, of which its owner must hear."""

    code: NoticeCode
    message: str
    noted_at: int
    checkpointed_at: int | None = None  # of the checkpoint that it went back to


class Sandbox(Struct, frozen=True, kw_only=True):
    version: Version
    seq: int  # the project's change counter when this was last written
    id: str
    project: str
    state: SandboxState
    template: Template  # as it was at creation
    shape: Shape
    labels: dict[str, str]
    lifetime_s: float
    operation_id: str  # the latest one
    epoch: int  # rises with each placement; a worker's write must name it
    created_at: int
    isolation: Isolation | None = None  # the demand until it is placed, then the fact
    host: str | None = None
    started_at: int | None = None
    expires_at: int | None = None
    ended_at: int | None = None
    end_reason: EndReason | None = None
    end_message: str | None = None
    network: str | None = None  # JSON of its egress policy; without one, nothing gets out
    public_ports: str = ""  # separated by commas
    idle: IdlePolicy | None = None
    is_open_ended: bool = False  # No lifetime was stated, so each use renews `lifetime_s`.
    on_expiry: ExpiryAction | None = None
    clock_stopped_at: int | None = None  # From then until it runs again, `expires_at` is the end of its retention.
    retention_s: float | None = None  # if shorter than the farm's
    annex: str | None = None  # JSON that a compatibility layer keeps for itself; forks inherit it
    origin: str | None = None  # the snapshot or the sandbox that it was made from
    pending: OperationKind | None = None  # the kind of its latest operation, while that is open
    is_uploading: bool = False  # That operation no longer needs it to stand still.
    is_moving: bool = False  # A drain suspended it, and it has not run since.
    taken_from: list[str] = []  # silent hosts, which may still be running it, until it runs again
    resets: int = 0  # rises when connections to its agent die, which they may do without being closed
    saved: SavedState | None = None  # from its suspension until it runs again
    source: SavedState | None = None  # what the open operation restores
    notice: Notice | None = None  # the latest
    is_held: bool = False  # Its host has frozen it until there is room on its disk.
    disk_faults: int = 0  # that its machine had counted when they were last reported
    has_lost_writes: bool = False  # It takes no calls and is not saved, until a wake accepts the loss.
    checkpoint_every_s: float | None = None
    # While it is on a host, one of these is the latest durable state that it was saved as or started from.
    checkpoint: SavedState | None = None  # with `checkpoint_every_s`; it comes back from this if its host is lost
    basis: SavedState | None = None  # otherwise; it only spares uploads, so a quota may have released it
    mounts: list[VolumeMount] = []
    has_unstored_writes: bool = (
        False  # Its machine has run with writable volumes, and may be all that has their latest.
    )
    former_shape: Shape | None = None  # that `source` was saved with, if the open operation resizes it

    @property
    def saved_states(self) -> list[SavedState | None]:
        """All that it may hold."""
        return [self.saved, self.source, self.checkpoint, self.basis, *(mount.saved for mount in self.mounts)]

    @property
    def writes_volumes(self) -> bool:
        return not all(mount.is_read_only for mount in self.mounts)

    @property
    def checkpointed_at(self) -> int | None:
        latest = self.checkpoint or self.saved
        return (latest.saved_at or None) if latest and self.checkpoint_every_s else None

    def as_suspended(self) -> "Sandbox":
        """For one that has `saved`: as it would be if the wake that may be under way failed."""
        return replace(
            self,
            state=SandboxState.SUSPENDED,
            host=None,
            pending=None,
            source=None,
            is_uploading=False,
            is_held=False,
            shape=self.former_shape or self.shape,
            former_shape=None,
        )

    @property
    def takes_calls(self) -> bool:
        return self.shown_state is SandboxState.RUNNING and (self.pending is None or self.is_uploading)

    @property
    def shown_state(self) -> SandboxState:
        is_stopped = self.state is SandboxState.RUNNING and (self.is_held or self.has_lost_writes)
        return SandboxState.PAUSED if is_stopped else self.state

    @property
    def stated_lifetime_s(self) -> float | None:
        return None if self.is_open_ended else self.lifetime_s

    @property
    def expiry_action(self) -> ExpiryAction:
        """`deadline_actions.lua` has the same rule."""
        return self.on_expiry or ("suspend" if self.is_open_ended else "end")

    @property
    def is_asleep(self) -> bool:
        return self.state in (SandboxState.PAUSED, SandboxState.SUSPENDED)


class Snapshot(Struct, frozen=True, kw_only=True):
    version: Version
    id: str
    project: str
    sandbox_id: str
    operation_id: str
    template: Template
    shape: Shape
    isolation: Isolation
    memory: bool
    created_at: int
    name: str | None = None
    network: str | None = None
    saved: SavedState | None = None  # once it is ready

    @property
    def saved_states(self) -> list[SavedState | None]:
        return [self.saved]


class Volume(Struct, frozen=True, kw_only=True):
    version: Version
    id: str
    project: str
    name: str
    size_mib: int
    created_at: int
    users: int  # sandboxes and jobs that mount it, and have not ended
    writer: str | None = None  # the one of them that may store it
    saved: SavedState | None = None  # its image, from its first store on
    stored_at: int | None = None
    notice: Notice | None = None  # the latest

    @property
    def saved_states(self) -> list[SavedState | None]:
        return [self.saved]


class Phase(Struct, frozen=True):
    name: str
    started_at: int
    ended_at: int | None = None


class Failure(Struct, frozen=True):
    code: str
    message: str


class Operation(Struct, frozen=True, kw_only=True):
    version: Version
    seq: int
    id: str
    project: str
    kind: OperationKind
    state: OperationState
    sandbox_id: str
    phases: list[Phase]
    attempt: int  # rises with each claim; the holder's writes must name it
    created_at: int
    host: str | None = None
    ended_at: int | None = None
    error: Failure | None = None
    memory: bool | None = None  # whether it keeps processes, if it saves or restores a sandbox
    snapshot_id: str | None = None
    fork_ids: list[str] = []
    is_move: bool = False  # A drain began it.
    spares_commands: bool = False  # It is called off if a command is running.
    stores_volumes: bool = False  # This delete has an upload to make first.
    captured: SavedState | None = None  # what a fork is uploading, for which it no longer needs its sandbox
    traceparent: str | None = None  # of the request that began it, if tracing is on


class Span(Struct, frozen=True):
    """Part of a stored object."""

    key: str
    offset: int
    size: int


class TaskOrder(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A job, or a shard of an evaluation: work that gets a fresh sandbox, and is repeated if the farm fails it."""

    id: str
    kind: TaskKind
    template: Template
    shape: Shape
    input: Span
    priority: int
    labels: dict[str, str]
    isolation: Isolation | None = None  # the demand
    deadline_s: float | None = None  # from its creation
    evaluation_id: str | None = None
    samples: int | None = None
    mounts: list[VolumeMount] = []

    @property
    def writes_volumes(self) -> bool:
        return not all(mount.is_read_only for mount in self.mounts)


class Task(TaskOrder, frozen=True, kw_only=True):
    version: Version
    seq: int
    project: str
    state: OperationState
    epoch: int  # rises with each placement; a worker's write must name it
    faults: int
    created_at: int
    host: str | None = None
    started_at: int | None = None  # when the present attempt was claimed
    taken_from: list[str] = []  # silent hosts, which may still be running an earlier attempt
    ended_at: int | None = None
    judged: int = 0
    result: str | None = None  # JSON, whose form depends on the kind
    error: Failure | None = None
    traceparent: str | None = None  # as an operation has it


class ProblemSet(Struct, frozen=True, kw_only=True):
    version: Literal[1, 2] = 2  # of what its folder holds
    id: str  # the SHA-256 of what was uploaded, and then a dot and the format if one was named
    folder: str  # in the object store
    problems: int
    formats: str = ""  # separated by commas; version 1 did not record them

    @property
    def format_names(self) -> list[str]:
        return self.formats.split(",") if self.formats else []


class Evaluation(Struct, frozen=True, kw_only=True):
    version: Version
    seq: int
    id: str
    project: str
    state: OperationState
    template: str  # those of its shards, separated by commas
    problem_set: ProblemSet
    options: str  # JSON of `judging.Options`
    labels: dict[str, str]
    samples: int
    judged: int  # with those that the farm gave up on
    verdicts: dict[str, int]  # of the shards that have ended
    shards: int
    open_shards: int
    created_at: int
    ended_at: int | None = None
    known_faults: int = 0  # the farm errors of tasks that their publisher has left broken

    @property
    def really_judged(self) -> int:
        return self.judged - self.verdicts.get(Verdict.FARM_ERROR, 0)

    @property
    def outcome(self) -> EvaluationOutcome | None:
        """`counters.lua` has the same rule."""
        if self.state is not OperationState.SUCCEEDED:
            return EvaluationOutcome.CANCELED if self.state.is_final else None
        if not self.really_judged:
            return EvaluationOutcome.NOT_JUDGED
        is_whole = self.really_judged + self.known_faults == self.samples
        return EvaluationOutcome.OK if is_whole else EvaluationOutcome.PARTLY_JUDGED

    @property
    def shard_ids(self) -> list[str]:
        return [shard_id(self.id, number) for number in range(self.shards)]


def shard_id(evaluation_id: str, number: int) -> str:
    return f"{evaluation_id}s{number}"


def blueprint_name(release: str, shape: Shape) -> str:
    """`host_choice.lua` spells it the same way."""
    return f"{release}:{shape.cpus}:{shape.memory_mib}:{shape.disk_mib}"


class HostOffer(Struct, frozen=True, kw_only=True):
    """What a worker says about itself in each heartbeat."""

    id: str
    isolation: Isolation
    gateway: str
    cpus: int
    memory_mib: int
    cpu_capacity: int  # after overcommit
    memory_capacity_mib: int
    batch_cpu_capacity: int = 1  # how much of that jobs and evaluations may take
    warm_machines: int = 0
    kind: str = ""  # Hosts of one kind can load each other's memory snapshots.
    edition: str = ""  # of the kernel and the tools that it starts machines with
    gateway_certificate: str = ""  # its SHA-256, if the gateway speaks TLS
    is_leaving: bool = False  # Its worker is stopping, so it takes no work.
    max_cold_starts: int = 0  # at once; 0 is no limit
    disk_mib: int | None = None  # of the file system that holds its machines
    disk_free_mib: int | None = None
    disk_floor_mib: int = 0  # With less free, it takes no work.
    store_version: int = 1  # the newest that its worker reads
    # These two go into indexes, and are not kept in its record.
    warm: dict[str, int] = {}  # machines by `blueprint_name`
    cached: list[str] = []  # releases


class Host(HostOffer, frozen=True, kw_only=True):
    version: Version
    seen_at: int
    reserved_cpus: int
    reserved_memory_mib: int
    batch_cpus: int = 0  # the part of the reservations that tasks hold
    batch_memory_mib: int = 0
    cold_starts: int = 0
    is_draining: bool = False
    is_closing: bool = False  # It drains only until its worker starts again.
    cordoned_until: int | None = None
    cordon_cause: str | None = None  # the last of the failures that led to it

    @property
    def state(self) -> HostState:
        if self.is_draining:
            return HostState.DRAINING if self.reserved_cpus else HostState.DRAINED
        if self.cordoned_until:
            return HostState.CORDONED
        is_low_on_disk = self.disk_free_mib is not None and self.disk_free_mib < self.disk_floor_mib
        return HostState.LOW_DISK if is_low_on_disk else HostState.READY

    @property
    def takes_work(self) -> bool:
        """As long as it sends heartbeats."""
        return self.state is HostState.READY and not self.is_leaving


class ApiKey(Struct, frozen=True, kw_only=True):
    version: Version = 1
    id: str
    project: str
    role: Role
    created_at: int


class Change(Struct, frozen=True):
    """A sandbox and its latest operation, as one atomic step left them."""

    sandbox: Sandbox
    operation: Operation
