"""Judges one shard of an evaluation, a sample at a time, in one sandbox unless each is to have its own."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO

import msgspec

from sandfarm_core.evaluations.judging import Judgement, Options, Sample, ShardResult, results_key
from sandfarm_core.evaluations.problems import read_problem
from sandfarm_core.evaluations.programs import program_of
from sandfarm_core.records import Evaluation
from sandfarm_core.states import Verdict
from sandfarm_core.storage.objects import read_span
from sandfarm_workers.evaluations.bench import Bench
from sandfarm_workers.evaluations.findings import FindingsStore
from sandfarm_workers.evaluations.rules import settled
from sandfarm_workers.host.leases import require
from sandfarm_workers.tasks.attempt import Attempt, Outcome

_PROGRESS_EVERY_S = 0.5
_BLOCK_BYTES = 1 << 20
_BATCH_SAMPLES = 16


def run_shard(attempt: Attempt) -> Outcome:
    shard, store = attempt.task, attempt.store
    evaluation = store.evaluations.get(shard.project, shard.evaluation_id or "")
    verdicts, known_faults = Counter[str](), 0
    with attempt.cache.scratch() as scratch:
        # At once: an S3 connection would not last through the judging.
        _write(scratch / "samples", read_span(attempt.objects, shard.input))
        with (scratch / "results").open("wb") as results:
            reported_at = time.monotonic()
            for judged, judgement in enumerate(_judgements(attempt, evaluation, scratch / "samples"), 1):
                results.write(msgspec.json.encode(judgement) + b"\n")
                verdicts[judgement.verdict] += 1
                known_faults += judgement.is_known_fault
                if time.monotonic() - reported_at > _PROGRESS_EVERY_S:
                    require(store.tasks.report_progress(shard, judged))
                    reported_at = time.monotonic()
        attempt.objects.upload(results_key(shard), scratch / "results")
    result = msgspec.json.encode(ShardResult(known_faults)).decode() if known_faults else None
    return Outcome(result, verdicts=verdicts)


def _judgements(attempt: Attempt, evaluation: Evaluation, samples: Path) -> Iterator[Judgement]:
    options = msgspec.json.decode(evaluation.options, type=Options)

    def setting_of(sample: Sample) -> tuple[int, int, str]:
        return (
            sample.problem.offset,
            sample.problem.size,
            sample.problem.language or sample.language or options.language,
        )

    with (
        _problems(attempt, evaluation).open("rb") as problems,
        FindingsStore(attempt, evaluation, options) as findings,
        Bench(attempt, options) as bench,
    ):
        findings.fetch(dict.fromkeys((offset, language) for offset, _, language in map(setting_of, _samples(samples))))
        for (offset, size, language), group in groupby(_samples(samples), setting_of):
            problem, read_cases = read_problem(partial(_read, problems), offset, size)
            problem = settled(problem, options, language)
            bench.hold(problem, read_cases, findings.get(offset, language), partial(findings.add, offset, language))
            for batch in _batches(group):
                rows = [json.loads(sample.row) for sample in batch if not sample.dropped]
                judged = bench.judge([program_of(row, problem, language, problem.extract_code) for row in rows])
                for sample in batch:
                    yield Judgement(Verdict.FAILED, sample.dropped) if sample.dropped else next(judged)


def _batches(samples: Iterator[Sample]) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    for sample in samples:
        batch.append(sample)
        if len(batch) == _BATCH_SAMPLES or len(sample.row) > _BLOCK_BYTES // _BATCH_SAMPLES:
            yield batch
            batch = []
    yield batch


def _samples(path: Path) -> Iterator[Sample]:
    with path.open("rb") as file:
        yield from map(msgspec.json.Decoder(Sample).decode, file)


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
