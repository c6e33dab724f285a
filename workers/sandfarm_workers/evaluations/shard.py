"""Judges one shard of an evaluation, a sample at a time, in one sandbox unless each is to have its own."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

import msgspec
import structlog

from sandfarm_core.evaluations.judging import Judgement, Options, ShardResult, results_key
from sandfarm_core.evaluations.problems import Problem, read_problem
from sandfarm_core.evaluations.programs import program_of
from sandfarm_core.records import Evaluation
from sandfarm_core.states import Verdict
from sandfarm_core.storage.objects import read_span
from sandfarm_workers.evaluations.backlogs import Backlogs, Batch, Judge, Topic, batches_in
from sandfarm_workers.evaluations.bench import Bench
from sandfarm_workers.evaluations.findings import FindingsStore
from sandfarm_workers.evaluations.rules import settled
from sandfarm_workers.host.leases import Superseded, require
from sandfarm_workers.tasks.attempt import Attempt, Outcome

log = structlog.get_logger()

_PROGRESS_EVERY_S = 0.5
_BLOCK_BYTES = 1 << 20


def run_shard(backlogs: Backlogs, attempt: Attempt) -> Outcome:
    shard = attempt.task
    evaluation = attempt.store.evaluations.get(shard.project, shard.evaluation_id or "")
    options = msgspec.json.decode(evaluation.options, type=Options)
    with attempt.cache.scratch() as scratch:
        # At once: an S3 connection would not last through the judging.
        _write(scratch / "samples", read_span(attempt.objects, shard.input))
        batches = batches_in(scratch / "samples", options.language)
        with _judging(attempt, evaluation, options, batches) as judge:
            with backlogs.offering(shard, batches):
                judgements = (judgement for batch in batches for judgement in batch.finish(judge))
                outcome = _record(attempt, judgements, scratch / "results")
            attempt.objects.upload(results_key(shard), scratch / "results")
            _help_out(attempt, backlogs.open_to(shard), judge)
    return outcome


def _help_out(attempt: Attempt, batches: list[Batch], judge: Judge) -> None:
    """Only until a task is queued, which can use the room as well."""
    shard, tasks = attempt.task, attempt.store.tasks

    def judge_whole(batch: Batch) -> list[Judgement]:
        judgements = list(judge(batch))
        if attempt.is_stopping():  # They may show only that its sandbox was taken away.
            raise Superseded
        return judgements

    try:
        if batches:
            require(tasks.report_progress(shard, shard.samples or 0))
        for batch in batches:
            if tasks.is_any_queued():
                return
            batch.take_over(judge_whole)
    except Exception as error:  # The other shard will judge that batch itself.
        log.warning("a shard stopped helping another", error=repr(error))


def _record(attempt: Attempt, judgements: Iterator[Judgement], path: Path) -> Outcome:
    verdicts, known_faults, reported_at = Counter[str](), 0, time.monotonic()
    with path.open("wb") as results:
        for judged, judgement in enumerate(judgements, 1):
            results.write(msgspec.json.encode(judgement) + b"\n")
            verdicts[judgement.verdict] += 1
            known_faults += judgement.is_known_fault
            if time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                require(attempt.store.tasks.report_progress(attempt.task, judged))
                reported_at = time.monotonic()
    result = msgspec.json.encode(ShardResult(known_faults)).decode() if known_faults else None
    return Outcome(result, verdicts=verdicts)


@contextmanager
def _judging(attempt: Attempt, evaluation: Evaluation, options: Options, upcoming: list[Batch]) -> Iterator[Judge]:
    @lru_cache(maxsize=1)
    def turn_to(topic: Topic) -> Problem:
        offset, size, language = topic
        problem, read_cases = read_problem(partial(_read, problems), offset, size)
        problem = settled(problem, options, language)
        bench.hold(problem, read_cases, findings.get(offset, language), partial(findings.add, offset, language))
        return problem

    def judge(batch: Batch) -> Iterator[Judgement]:
        samples, problem = batch.samples(), turn_to(batch.topic)
        rows = [json.loads(sample.row) for sample in samples if not sample.dropped]
        judged = bench.judge([program_of(row, problem, batch.topic.language, problem.extract_code) for row in rows])
        for sample in samples:
            yield Judgement(Verdict.FAILED, sample.dropped) if sample.dropped else next(judged)

    with (
        _problems(attempt, evaluation).open("rb") as problems,
        FindingsStore(attempt, evaluation, options) as findings,
        Bench(attempt, options) as bench,
    ):
        findings.fetch(dict.fromkeys((batch.topic.offset, batch.topic.language) for batch in upcoming))
        yield judge


def _read(file: IO[bytes], offset: int, size: int) -> Iterator[bytes]:
    for start in range(offset, offset + size, _BLOCK_BYTES):
        file.seek(start)
        yield file.read(min(_BLOCK_BYTES, offset + size - start))


def _write(target: Path, blocks: Iterable[bytes]) -> None:
    with target.open("wb") as file:
        file.writelines(blocks)


def _problems(attempt: Attempt, evaluation: Evaluation) -> Path:
    problem_set = evaluation.problem_set
    attempt.store.problem_sets.find(evaluation.project, problem_set.id)  # A long evaluation keeps it in use.

    def download(folder: Path) -> None:
        _write(folder / "problems", attempt.objects.read(f"{problem_set.folder}/problems"))

    return attempt.cache.folder(problem_set.folder, download) / "problems"
