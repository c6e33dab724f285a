"""The values that evaluations take and return."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypedDict, get_args

from sandfarm.errors import SandfarmError

Verdict = Literal["passed", "failed", "timeout", "out_of_memory", "compile_error", "farm_error"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
Mode = Literal["separate", "guarded", "shared"]  # how far the tests were kept from the candidate, farthest first
MODES: tuple[Mode, ...] = get_args(Mode)


class EvaluationOptions(TypedDict, total=False):
    """What is left out, or None, is as the problems' format has it."""

    format: str | None  # the benchmark's name, if it is not to be recognised from the rows
    samples_name: str | None  # the samples' path by default; CRUXEval takes its mode from it
    partial: bool | None  # False refuses a task without samples
    strict: bool | None  # True refuses tests that cannot be kept from the candidate; False is the harness's way
    template: str | None
    language: str | None  # for problems that do not tell
    timeout: float | None  # CPU seconds
    memory_mib: int | None
    isolation: str | None  # "microvm" refuses anything less
    sandbox_per_sample: bool | None
    extract_code: bool | None  # take code out of Markdown fences
    stop_at_first_failure: bool | None
    comparison: str | None  # exact, whitespace or float
    tolerance: float | None
    checker: str | None  # Python source that defines check(input, expected, actual)
    priority: int | None
    labels: Mapping[str, str] | None


@dataclass(frozen=True)
class ProblemSet:
    """Problems that the farm holds. `id` is the hash of their contents, with the format if one was named."""

    id: str
    problems: int
    formats: Sequence[str] = field(default=(), hash=False)


@dataclass(frozen=True)
class Evaluation:
    id: str
    state: str
    template: str
    strict: bool | None
    samples: int
    judged: int
    verdicts: dict[str, int]
    labels: dict[str, str]
    created_at: datetime
    ended_at: datetime | None
    formats: Sequence[str] = ()
    problems: int | None = None  # in its problem set, with or without samples
    outcome: Literal["ok", "partly_judged", "not_judged", "canceled"] | None = None  # once it has ended


@dataclass(frozen=True)
class SampleResult:
    task_id: str | int | float
    passed: bool
    verdict: Verdict
    result: str  # as OpenAI's harness words it
    tests_passed: int
    tests_total: int
    tests: list[Verdict] | None
    output: str  # the end of what it printed, unless it passed
    cpu_ms: int
    refused: bool  # whether a farm_error is because `strict` cannot judge this problem
    row: dict[str, Any] = field(repr=False)  # the sample's own fields, with all the others here
    mode: Mode | None = None
    parts: dict[str, bool] = field(default_factory=dict)  # which passed, such as EvalPlus's `base` and `plus`
    counted: bool = True  # False if the benchmark's harness leaves it out of scores, or its task has a known fault

    @property
    def score(self) -> float:
        """The fraction of tests passed. A farm_error has NaN, so that it cannot be taken for a failure."""
        if self.verdict == "farm_error":
            return math.nan
        return self.tests_passed / self.tests_total if self.tests_total else float(self.passed)


@dataclass(frozen=True)
class HarnessResults:
    """Results as the benchmark's own harness writes them."""

    content: bytes = field(repr=False)  # the file, or a tar archive of the folder
    is_folder: bool

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file, or add the folder's files to a folder. Nothing is written outside it."""
        if not self.is_folder:
            with open(path, "wb") as file:
                file.write(self.content)
            return
        from sandfarm.files.unpacking import FolderReceiver

        with FolderReceiver(os.fspath(path), None, None) as receiver:
            receiver.feed(self.content)
            receiver.finish()


class EvaluationIncomplete(SandfarmError):
    """Some samples ended as `farm_error`, so they have no score. `results` holds every sample's result."""

    def __init__(self, message: str, evaluation_id: str, results: list[SampleResult]) -> None:
        super().__init__(message, "farm_error")
        self.evaluation_id = evaluation_id
        self.results = results

    def __reduce__(self) -> tuple[Any, ...]:  # Reward functions often run in a pool of processes.
        return type(self), (str(self), self.evaluation_id, self.results)
