"""The forms in which problem sets, samples and results are stored.

    problem-sets/ID/problems       what `write_problem` writes, for each
    problem-sets/ID/index          ProblemIndex
    problem-sets/ID/references/…   Findings, for each problem and each setting that it was checked in
    problem-sets/ID/slow/OFFSET-MS empty; the reference of the problem at that offset took so long
    evaluations/ID/samples         Sample, one a line; a shard is a span of it
    evaluations/ID/SHARD.EPOCH     Judgement, one a line; the shard's record names the attempt that counts

The index and the Redis records that lead to these carry their version.
"""

from itertools import islice
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from sandfarm_core.evaluations.problems import Comparison
from sandfarm_core.records import BASE_TEMPLATE, Task
from sandfarm_core.states import Verdict
from sandfarm_core.storage.objects import ObjectStore

# How far tests were kept from the candidate: in another process, in its own with guards, or in its own.
Mode = Literal["separate", "guarded", "shared"]


class Options(Struct, frozen=True, kw_only=True):
    """None leaves the choice to each problem."""

    strict: bool | None = None
    language: str = "python"
    timeout: float | None = None
    sandbox_per_sample: bool = False
    extract_code: bool | None = None
    stop_at_first_failure: bool | None = None
    comparison: Comparison | None = None
    tolerance: float | None = None
    checker: str | None = None


class IndexEntry(Struct, frozen=True, array_like=True):
    offset: int
    size: int
    language: str | None
    tests: int
    is_suite: bool


class Listing(Struct, frozen=True, omit_defaults=True):
    """All that is needed to take a problem's samples and to report on them, without reading the problem."""

    entry: IndexEntry
    format: str
    template: str = BASE_TEMPLATE  # for samples in Python
    memory_mib: int = 512
    effort: int = 1  # of judging one sample in Python, in starts of a process
    has_fault: bool = False
    facts: dict[str, str] = {}  # its format's own
    solution_digest: str = ""  # of its row's `solution`, which a sample may repeat


class ProblemIndex(Struct, frozen=True, kw_only=True):
    version: Literal[2] = 2
    listings: dict[str, Listing]  # by id, in the order of their rows
    aliases: dict[str, str] = {}  # other ids that samples may use


class _ProblemIndexVersion1(Struct, frozen=True):
    version: Literal[1]
    entries: dict[str, IndexEntry]


def decode_index(data: bytes) -> ProblemIndex:
    try:
        return msgspec.json.decode(data, type=ProblemIndex)
    except msgspec.ValidationError:
        entries = msgspec.json.decode(data, type=_ProblemIndexVersion1).entries
    return ProblemIndex(
        listings={
            name: Listing(entry, "humaneval") if entry.is_suite else Listing(entry, "cases", effort=entry.tests)
            for name, entry in entries.items()
        }
    )


class Sample(Struct, frozen=True, omit_defaults=True):
    problem: IndexEntry
    row: str  # JSON, which may hold a NaN, with a `solution` that is a whole program, or else a `completion`
    language: str | None = None  # its own, for a problem that takes any
    dropped: str = ""  # why its harness neither runs nor counts it
    # The first version had neither of these, and kept samples in the order in which they were sent.
    position: int | None = None
    task: str = ""  # its problem's id in the index


class Judgement(Struct, frozen=True, omit_defaults=True):
    verdict: Verdict
    detail: Annotated[str, Meta(max_length=2000)] = ""
    tests: list[Verdict] = []  # of those that were run, and that decide
    output: Annotated[str, Meta(max_length=4000)] = ""
    cpu_ms: int = 0
    refused: bool = False
    is_known_fault: bool = False
    mode: Mode | None = None
    total: int | None = None  # of its tests, where only running a suite shows it
    parts: dict[str, Verdict] = {}
    failures: list[int] = []  # the positions of the cases that did not pass


class ShardResult(Struct, frozen=True):
    """Only a shard that has any of these has a result."""

    known_faults: int


def results_key(shard: Task) -> str:
    return f"evaluations/{shard.evaluation_id}/{shard.id}.{shard.epoch}"


_SLOW_FROM_S, _SLOWEST_S = 0.015, 600
_MAX_SLOW_READ = 1000  # what S3 lists in one request


def note_if_slow(objects: ObjectStore, folder: str, offset: int, seconds: float) -> None:
    """Later evaluations share such a problem's samples out, so that no shard runs on alone at the end."""
    if seconds >= _SLOW_FROM_S:
        objects.create(f"{folder}/slow/{offset}-{round(min(seconds, _SLOWEST_S) * 1000)}", b"")


def slow_problems(objects: ObjectStore, folder: str) -> dict[int, int]:
    """Milliseconds, by a problem's offset."""
    names = (key.rpartition("/")[2].partition("-") for key in islice(objects.keys(f"{folder}/slow"), _MAX_SLOW_READ))
    return {int(offset): int(milliseconds) for offset, _, milliseconds in names}
