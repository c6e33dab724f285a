"""What the API and workers store about a job, apart from its record.

job-inputs/ID/input    one `JobInput` after another, as MessagePack, for all jobs of one request
jobs/JOB/EPOCH         an attempt's stdout, stderr, artifacts, and their `ArtifactIndex` as MessagePack
"""

from typing import TypeVar

import msgspec
from msgspec import Struct

from sandfarm_core.records import Span, Task, Version
from sandfarm_core.states import JobOutcome, OperationState
from sandfarm_core.storage.objects import ObjectStore, read_span

T = TypeVar("T")

COMMAND_ID = "job"  # the same in every job's sandbox, so that the API can attach
MAX_STREAM_BYTES = 16 << 20
MAX_ARTIFACTS = 1000
MAX_ARTIFACT_BYTES = 256 << 20  # in all
_OUTCOMES_WITHOUT_RESULT = {OperationState.FAILED: JobOutcome.NO_RESULT, OperationState.CANCELED: JobOutcome.CANCELED}


class InputFile(Struct, frozen=True):
    data: bytes
    mode: int | None = None


class JobInput(Struct, frozen=True, kw_only=True):
    version: Version = 1
    command: str | list[str]
    env: dict[str, str]
    cwd: str | None
    user: str | None
    stdin: bytes
    files: dict[str, InputFile]
    timeout_s: float
    collect: list[str]
    # For running it again, which its record's template would not be enough for.
    image: str | None = None
    has_own_network: bool = True


class Artifact(Struct, frozen=True):
    path: str
    mode: int
    content: Span


class Skipped(Struct, frozen=True):
    path: str
    reason: str


class ArtifactIndex(Struct, frozen=True, kw_only=True):
    version: Version = 1
    artifacts: list[Artifact] = []
    skipped: list[Skipped] = []


class StoredStream(Struct, frozen=True):
    content: Span  # If it is empty, the object may not exist.
    truncated: bool


class JobResult(Struct, frozen=True, kw_only=True):
    """It is part of the record and of its last event, so its size does not depend on the job."""

    version: Version = 1
    exit_code: int
    signal: int | None
    reason: str
    duration_ms: int
    stdout: StoredStream
    stderr: StoredStream
    artifacts: int
    skipped: int
    index: Span | None


def result_of(job: Task) -> JobResult | None:
    return msgspec.json.decode(job.result, type=JobResult) if job.result else None


def outcome_of(job: Task) -> JobOutcome | None:
    """`counters.lua` has the same rule."""
    if (result := result_of(job)) is None or job.state is not OperationState.SUCCEEDED:
        return _OUTCOMES_WITHOUT_RESULT.get(job.state)
    if result.reason in (JobOutcome.TIMEOUT, JobOutcome.OUT_OF_MEMORY):
        return JobOutcome(result.reason)
    return JobOutcome.OK if result.exit_code == 0 else JobOutcome.ERROR


def load(objects: ObjectStore, span: Span, kind: type[T]) -> T:
    return msgspec.msgpack.decode(b"".join(read_span(objects, span)), type=kind)


def storable(text: str) -> str:
    """A guest's text may hold the bytes of a file name that is not UTF-8, which no record can."""
    return text.encode(errors="backslashreplace").decode()
