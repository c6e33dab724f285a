"""The values that `client.jobs` takes and returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Required, TypedDict

from sandfarm.commands.models import CommandLine
from sandfarm.transport.calls import Reply, parse
from sandfarm.volumes.models import Mounted, Mounts

JobOutcome = Literal["ok", "error", "timeout", "out_of_memory", "no_result", "canceled"]


@dataclass(frozen=True)
class JobFile:
    """An input file with permissions of its own."""

    data: str | bytes
    mode: int | None = None


class JobOptions(TypedDict, total=False):
    image: str | None  # an OCI image, in place of a template
    registry_auth: Mapping[str, str] | None
    network: str | Mapping[str, Any] | None  # an egress policy, or a profile's name
    volumes: Mounts | None  # It waits for its turn to write one.
    template: str
    cpus: int | None
    memory_mib: int | None
    disk_mib: int | None
    isolation: str | None  # "microvm" refuses anything less
    env: Mapping[str, str] | None
    labels: Mapping[str, str] | None
    cwd: str | None  # relative `files` and `collect` are taken from it too
    user: str | None
    stdin: str | bytes | None
    files: Mapping[str, str | bytes | JobFile] | None
    timeout: float | None  # seconds that the command may run; 300 by default
    collect: Sequence[str] | None  # files and folders to keep as artifacts
    priority: int | None  # -100 to 100; higher goes first
    deadline: float | None  # seconds from now by which it must have finished


class JobSpec(JobOptions, total=False):
    command: Required[CommandLine]


class JobFilters(TypedDict, total=False):
    labels: Mapping[str, str] | None
    state: str | Sequence[str] | None
    outcome: str | Sequence[str] | None


@dataclass(frozen=True)
class JobResult:
    exit_code: int  # 128 plus the signal's number if a signal ended it
    reason: Literal["exited", "signaled", "timeout", "out_of_memory"]
    signal: int | None
    duration_ms: int
    stdout_size: int
    stderr_size: int
    stdout_truncated: bool
    stderr_truncated: bool
    artifacts: int
    skipped: int


@dataclass(frozen=True)
class Job:
    id: str
    state: str  # "succeeded" says that the command ran to its end, whatever its exit code
    template: str
    cpus: int
    memory_mib: int
    disk_mib: int
    labels: dict[str, str]
    priority: int
    deadline: float | None
    attempts: int
    host: str | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    result: JobResult | None
    error: dict[str, str] | None
    volumes: Mounted = field(default_factory=dict)
    outcome: JobOutcome | None = None  # how the work went, once it has ended


@dataclass(frozen=True)
class Artifact:
    path: str
    size: int
    mode: int


@dataclass(frozen=True)
class Artifacts:
    files: list[Artifact]
    skipped: dict[str, str]  # paths that were missing or left out, and why


def parse_job(reply: Mapping[str, Any]) -> Job:
    return parse(Job, {**reply, "result": reply["result"] and parse(JobResult, reply["result"])})


def read_job(reply: Reply) -> Job:
    return parse_job(reply.json())


def read_artifacts(reply: Reply) -> Artifacts:
    listing = reply.json()
    skipped = {item["path"]: item["reason"] for item in listing["skipped"]}
    return Artifacts([parse(Artifact, item) for item in listing["data"]], skipped)
