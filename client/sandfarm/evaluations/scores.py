"""pass@k and the counts beside it. A sample that the farm did not judge counts neither for nor against."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from sandfarm.evaluations.datasets import id_text
from sandfarm.evaluations.models import MODES, VERDICTS, Evaluation, SampleResult

USUAL_KS = (1, 10, 100)
MAX_CAUSES = 20  # that are shown
_Z_95 = 1.959964


@dataclass
class Tally:
    """The samples of one task."""

    given: int = 0
    judged: int = 0
    passed: int = 0
    uncounted: int = 0  # of those judged

    def chance(self, k: int) -> float:
        """As in CRUXEval's harness, all are drawn where fewer than k count, and a task with none has failed."""
        counted = self.judged - self.uncounted
        return pass_at_k(counted, self.passed, min(k, counted)) if counted else 0.0


@dataclass(frozen=True)
class PassAtK:
    k: int
    estimate: float
    low: float  # with `high`, the 95% confidence interval
    high: float
    tasks: int  # fewer than all where farm errors left a task with under k judged samples


@dataclass(frozen=True)
class Cause:
    """Why some samples were not judged."""

    text: str
    samples: int
    first_task_id: str


@dataclass(frozen=True)
class Summary:
    samples: int
    tasks: int
    verdicts: dict[str, int]
    refused: int  # how many of the farm errors are problems that `strict` cannot judge
    known_faults: int  # how many are tasks that the benchmark's publisher has left broken
    pass_at_k: list[PassAtK]
    parts: dict[str, list[PassAtK]]  # each over the tasks that have that part
    modes: dict[str, int]
    uncounted: int  # samples that the benchmark's harness leaves out of its scores
    farm_errors: list[Cause]  # each distinct one once, the commonest first
    fenced: int  # samples that hold a Markdown fence and did not compile

    @property
    def is_complete(self) -> bool:
        """Whether all that anyone could judge was judged."""
        return self.verdicts["farm_error"] == self.known_faults < self.samples


class Scoring:
    """Reads each result once, and keeps only counts: by task, and by the cause of a farm error."""

    def __init__(self, results: Iterable[SampleResult]) -> None:
        self.tasks: defaultdict[str, Tally] = defaultdict(Tally)
        self._passed_by_part: defaultdict[str, Counter[str]] = defaultdict(Counter)  # then by task
        self._causes: dict[str, Cause] = {}
        self._verdicts, self._modes = Counter[str](), Counter[str | None]()
        self._refused = self._known_faults = self._fenced = 0
        for result in results:
            self._add(id_text(result.task_id), result)

    def summary(self, ks: Iterable[int] = USUAL_KS) -> Summary:
        tasks, ks = self.tasks, sorted(set(ks))
        return Summary(
            samples=self._verdicts.total(),
            tasks=len(tasks),
            verdicts={verdict: self._verdicts[verdict] for verdict in VERDICTS},
            refused=self._refused,
            known_faults=self._known_faults,
            pass_at_k=_scores(tasks.values(), ks),
            parts={
                part: _scores([replace(tasks[name], passed=count) for name, count in passed.items()], ks)
                for part, passed in self._passed_by_part.items()
            },
            modes={mode: self._modes[mode] for mode in MODES if self._modes[mode]},
            uncounted=sum(task.uncounted for task in tasks.values()),
            farm_errors=sorted(self._causes.values(), key=lambda cause: -cause.samples),
            fenced=self._fenced,
        )

    def _add(self, task_id: str, result: SampleResult) -> None:
        task, is_judged = self.tasks[task_id], result.verdict != "farm_error"
        task.given += 1
        self._verdicts[result.verdict] += 1
        self._modes[result.mode] += 1
        self._refused += result.refused
        self._fenced += result.verdict == "compile_error" and "```" in code_of(result)
        has_passed = is_judged and result.counted
        for part, passed in result.parts.items():  # EvalPlus's plus score is for passing the base tests too.
            has_passed = has_passed and passed
            self._passed_by_part[part][task_id] += has_passed
        if is_judged:
            task.judged += 1
            task.uncounted += not result.counted
            task.passed += result.counted and result.passed
        else:
            self._known_faults += not result.counted
            text = result.output.strip() or result.result
            cause = self._causes.get(text) or Cause(text, 0, task_id)
            self._causes[text] = replace(cause, samples=cause.samples + 1)


def summarize(results: Iterable[SampleResult], ks: Iterable[int] = USUAL_KS) -> Summary:
    return Scoring(results).summary(ks)


def limits_of_scores(evaluation: Evaluation, summary: Summary) -> list[str]:
    limits = []
    if evaluation.problems and summary.tasks < evaluation.problems:
        limits.append(f"scoring only the {summary.tasks:,} of {evaluation.problems:,} tasks that have samples")
    if summary.uncounted:
        limits.append(f"scores leave out {summary.uncounted:,} samples, as the benchmark's harness does")
    if summary.fenced:
        limits.append(f"{summary.fenced:,} of {summary.samples:,} samples hold Markdown fences and did not compile")
    return limits


def code_of(result: SampleResult) -> str:
    return str(result.row.get("solution") or result.row.get("completion") or "")


def _scores(tasks: Collection[Tally], ks: Iterable[int]) -> list[PassAtK]:
    """A k is left out unless every task was given k samples, since the others' mean would pass for the whole set's."""
    scores = []
    for k in ks:
        chances = [task.chance(k) for task in tasks if task.judged >= k]
        if chances and all(task.given >= k for task in tasks):
            mean = math.fsum(chances) / len(chances)
            scores.append(PassAtK(k, mean, *confidence_interval(mean, len(chances)), len(chances)))
    return scores


def pass_at_k(samples: int, passed: int, k: int) -> float:
    """The chance that k samples drawn without replacement hold one that passed, which is an unbiased estimate."""
    if not 1 <= k <= samples:
        raise ValueError(f"k must be from 1 to the number of samples, {samples}")
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)


def confidence_interval(mean: float, tasks: int) -> tuple[float, float]:
    """Wilson's interval, with the task as the unit, since one task's samples are far from independent.

    Scores between 0 and 1 vary no more than coin flips with the same mean, so it errs on the wide side.
    """
    weight = _Z_95**2 / tasks
    centre = (mean + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * mean * (1 - mean) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(centre - reach, mean)), min(1.0, max(centre + reach, mean))
