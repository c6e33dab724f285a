"""What `client.stats` and `client.fleet` take and return."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from sandfarm.transport.calls import Reply, parse

Scope = Literal["project", "fleet"]


@dataclass(frozen=True)
class Stats:
    """Numbers of records by state. That of a final state is a total that only rises."""

    scope: Scope
    project: str
    read_at: datetime
    has_scheduler: bool
    sandboxes: dict[str, int]
    operations: dict[str, int]
    jobs: dict[str, int]
    builds: dict[str, int]
    evaluations: dict[str, int]
    capacity: dict[str, int] | None  # only for the fleet
    history: list[dict[str, Any]]
    job_outcomes: dict[str, int] = field(default_factory=dict)
    evaluation_outcomes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class HostKind:
    """Saved memory loads only on the kind of host that saved it."""

    id: str
    kernel: str | None  # These three are None if only workers of an earlier release had this kind.
    cpu: str | None
    firecracker: str | None
    hosts: int  # that send heartbeats, and are not draining
    draining_hosts: int
    suspended: int
    snapshots: int
    checkpoints: int


@dataclass(frozen=True)
class Save:
    id: str  # of the sandbox or the snapshot
    type: Literal["suspended", "snapshot", "checkpoint"]
    project: str
    saved_at: datetime | None


@dataclass(frozen=True)
class BuiltInPart:
    name: str  # `kernel`, `tools` or a template
    built_at: datetime


@dataclass(frozen=True)
class BuiltIn:
    edition: str  # empty until the first update
    is_building: bool
    error: str | None  # of the last update
    hosts_behind: list[str]  # They still use an earlier edition.
    parts: list[BuiltInPart]  # those that have been built


def read_built_in(reply: Reply) -> BuiltIn:
    status = reply.json()
    return parse(BuiltIn, status | {"parts": [parse(BuiltInPart, part) for part in status["parts"]]})
