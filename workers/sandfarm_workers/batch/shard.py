"""Judges one shard of an evaluation, a sample at a time, in one sandbox unless each is to have its own."""

import json
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sandfarm_core.judging import Judgement, Options, Problem, Sample, results_key
from sandfarm_core.objects import read_span
from sandfarm_core.records import Evaluation
from sandfarm_core.runner_link import RunnerEnded, RunnerLink, Unjudged
from sandfarm_core.states import Verdict
from sandfarm_guest.protocol import ProtocolError
from sandfarm_workers.batch.attempt import Attempt, Outcome, Superseded
from sandfarm_workers.batch.source import program_of

_PROGRESS_EVERY_S = 0.5
_DEFAULT_TOLERANCE = 1e-6


def run_shard(attempt: Attempt) -> Outcome:
    shard, store = attempt.task, attempt.store
    evaluation = store.evaluations.get(shard.project, shard.evaluation_id or "")
    options = msgspec.json.decode(evaluation.options, type=Options)
    verdicts: Counter[str] = Counter()
    with attempt.cache.scratch() as scratch, _Bench(attempt, options) as bench:
        _download(attempt, scratch / "samples")  # at once: an S3 connection would not last through the judging
        with (
            _problems(attempt, evaluation).open("rb") as problems,
            (scratch / "samples").open("rb") as samples,
            (scratch / "results").open("wb") as results,
        ):
            reported_at = time.monotonic()
            for judged, line in enumerate(samples, 1):
                sample = msgspec.json.decode(line, type=Sample)
                problems.seek(sample.problem.offset)
                problem = _settled(msgspec.json.decode(problems.read(sample.problem.size), type=Problem), options)
                judgement = bench.judge(program_of(json.loads(sample.row), problem, options.extract_code), problem)
                results.write(msgspec.json.encode(judgement) + b"\n")
                verdicts[judgement.verdict] += 1
                if time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                    if not store.tasks.report_progress(shard, judged):
                        raise Superseded
                    reported_at = time.monotonic()
        attempt.objects.upload(results_key(shard), scratch / "results")
    return Outcome(None, verdicts=verdicts)


def _download(attempt: Attempt, target: Path) -> None:
    with target.open("wb") as file:
        file.writelines(read_span(attempt.objects, attempt.task.input))


def _problems(attempt: Attempt, evaluation: Evaluation) -> Path:
    problem_set = evaluation.problem_set
    attempt.store.problem_sets.find(evaluation.project, problem_set.id)  # A long evaluation keeps it in use.

    def download(folder: Path) -> None:
        with (folder / "problems").open("wb") as file:
            file.writelines(attempt.objects.read(f"{problem_set.folder}/problems"))

    return attempt.cache.folder(problem_set.folder, download) / "problems"


def _settled(problem: Problem, options: Options) -> Problem:
    """Fill in from the evaluation's options what the problem leaves open."""
    tolerance = options.tolerance if problem.tolerance is None else problem.tolerance
    comparison = problem.comparison or (options.comparison if problem.tolerance is None else None)
    return replace(
        problem,
        language=problem.language or options.language,
        comparison=comparison or ("whitespace" if tolerance is None else "float"),
        tolerance=_DEFAULT_TOLERANCE if tolerance is None else tolerance,
        checker=problem.checker or options.checker,
    )


class _Bench(ExitStack):
    """A runner in a sandbox, replaced when it has failed or may not be used again."""

    def __init__(self, attempt: Attempt, options: Options) -> None:
        super().__init__()
        self._attempt = attempt
        self._options = options
        self._runner: RunnerLink | None = None

    def judge(self, code: str, problem: Problem) -> Judgement:
        """A sample that breaks two runners costs only its own verdict. A lost sandbox costs the attempt."""
        request = {"type": "judge", "code": code, "problem": problem, "options": self._options}
        # The runner enforces far tighter limits. This one is for a runner that has stopped.
        within_s = (20 * max(self._options.timeout, 30) + 60) * (2 * len(problem.cases) + 2)
        cause = ""
        for _ in range(2):
            try:
                return self._running().ask(request, Judgement, within_s)
            except Unjudged as fault:
                detail = f"strict judging refuses this problem: {fault}" if fault.refused else str(fault)
                return Judgement(Verdict.FARM_ERROR, detail, refused=fault.refused)
            except (RunnerEnded, ProtocolError) as error:
                self._discard()
                if isinstance(error, RunnerEnded) and error.ran_out_of_memory:
                    return Judgement(Verdict.OUT_OF_MEMORY, "it ran out of memory")
                cause = str(error)
            finally:
                if self._options.sandbox_per_sample:
                    self._discard()
        return Judgement(Verdict.FARM_ERROR, cause)

    def _running(self) -> RunnerLink:
        if self._runner is None:
            link = self.enter_context(self.enter_context(self._attempt.fresh_sandbox({}))())
            self._runner = RunnerLink(link, self._attempt.task.shape.memory_mib)
        return self._runner

    def _discard(self) -> None:
        self._runner = None
        self.close()
