"""The forms in which problems, samples and results are stored and passed to a sandbox's runner.

    problem-sets/ID/problems     Problem, one a line
    problem-sets/ID/index        ProblemIndex
    evaluations/ID/samples       Sample, one a line; a shard is a span of it
    evaluations/ID/SHARD.EPOCH   Judgement, one a line; the shard's record names the attempt that counts

The index and the Redis records that lead to these carry their version.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from sandfarm_core.records import Task
from sandfarm_core.states import Verdict

LANGUAGES = ("python", "javascript", "cpp", "bash")
Comparison = Literal["exact", "whitespace", "float"]


class Options(Struct, frozen=True, kw_only=True):
    strict: bool = False
    language: str = "python"
    timeout: float = 10.0
    sandbox_per_sample: bool = False
    extract_code: bool = False
    stop_at_first_failure: bool = False
    comparison: Comparison | None = None
    tolerance: float | None = None
    checker: str | None = None


class Problem(Struct, frozen=True, kw_only=True):
    """It has `tests`, which are code, or `cases`, which are data for stdin or for `entry_point`."""

    language: str | None = None
    prompt: str = ""  # code that a completion continues
    entry_point: str = ""
    setup: str = ""
    tests: list[str] = []
    cases: list[tuple[Any, Any]] = []
    reference: str = ""
    comparison: Comparison | None = None
    tolerance: float | None = None
    checker: str | None = None


class IndexEntry(Struct, frozen=True, array_like=True):
    offset: int
    size: int
    language: str | None
    tests: int
    is_code: bool  # whether it has `tests` rather than `cases`


class ProblemIndex(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    entries: dict[str, IndexEntry]


class Sample(Struct, frozen=True):
    problem: IndexEntry
    row: str  # the JSON that was sent, which may hold a NaN


class Judgement(Struct, frozen=True, omit_defaults=True):
    verdict: Verdict
    detail: Annotated[str, Meta(max_length=2000)] = ""
    tests: list[Verdict] = []  # of those that were run
    output: Annotated[str, Meta(max_length=4000)] = ""
    cpu_ms: int = 0
    refused: bool = False


def results_key(shard: Task) -> str:
    return f"evaluations/{shard.evaluation_id}/{shard.id}.{shard.epoch}"
