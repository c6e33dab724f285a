"""The samples of an evaluation that has ended, each with its judgement: in the order sent, or task by task."""

import json
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import accumulate, repeat
from typing import IO

import msgspec

from sandfarm_api.evaluations.reading.rows import Row, code_of
from sandfarm_api.evaluations.reading.spools import Spool
from sandfarm_api.evaluations.reading.uploads import let_others_run
from sandfarm_api.farm import Farm
from sandfarm_core.evaluations.judging import Judgement, Listing, Options, Sample, decode_index, results_key
from sandfarm_core.evaluations.problems import Problem, read_problem
from sandfarm_core.lines import split_lines
from sandfarm_core.records import Evaluation, Task
from sandfarm_core.states import Verdict
from sandfarm_core.storage.objects import read_span


class Outcome(msgspec.Struct, frozen=True, array_like=True):
    sample: Sample
    judgement: Judgement

    @property
    def row(self) -> Row:
        row: Row = json.loads(self.sample.row)
        return row

    @property
    def code(self) -> str:
        return code_of(self.row)

    @property
    def passed(self) -> bool:
        return self.judgement.verdict is Verdict.PASSED


def samples_of(farm: Farm, shard: Task) -> Iterator[Sample]:
    return map(msgspec.json.Decoder(Sample).decode, split_lines(read_span(farm.objects, shard.input)))


def judgements_of(farm: Farm, shard: Task) -> Iterable[Judgement]:
    """Of a shard that has ended."""
    if shard.error:
        return repeat(Judgement(Verdict.FARM_ERROR, shard.error.message[:2000]), shard.samples or 0)
    return map(msgspec.json.Decoder(Judgement).decode, split_lines(farm.objects.read(results_key(shard))))


class Judged:
    """Shards group samples by problem, so all are spooled to `file` before any is read."""

    def __init__(self, farm: Farm, evaluation: Evaluation, file: IO[bytes]) -> None:
        self.evaluation = evaluation
        self.options = msgspec.json.decode(evaluation.options, type=Options)
        self.date = datetime.fromtimestamp(evaluation.created_at / 1000, UTC).strftime("%Y-%m-%d %H:%M")
        self._objects = farm.objects
        self._spool = Spool(file)
        self._numbers = array("I", repeat(0, evaluation.samples))  # in the spool, by position
        self._judged_positions: dict[str, list[int]] = defaultdict(list)
        for shard in farm.store.tasks.get_many(evaluation.shard_ids):
            assert shard is not None
            for sample, judgement in zip(samples_of(farm, shard), judgements_of(farm, shard), strict=True):
                position = len(self._spool) if sample.position is None else sample.position
                self._numbers[position] = len(self._spool)
                self._spool.append(msgspec.msgpack.encode(Outcome(sample, judgement)))
                if judgement.verdict is not Verdict.FARM_ERROR:
                    self._judged_positions[sample.task].append(position)
            let_others_run()

    def __iter__(self) -> Iterator[Outcome]:
        return map(self.at, range(self.evaluation.samples))

    def at(self, position: int) -> Outcome:
        return msgspec.msgpack.decode(self._spool[self._numbers[position]], type=Outcome)

    def tasks(self) -> Iterator["JudgedTask"]:
        """In the problems' order, and without farm errors, which a harness has no word for."""
        index = decode_index(b"".join(self._objects.read(f"{self.evaluation.problem_set.folder}/index")))
        return (
            JudgedTask(self, name, listing, sorted(self._judged_positions[name]))
            for name, listing in index.listings.items()
            if name in self._judged_positions
        )

    def read_problems(self, offset: int, size: int) -> Iterator[bytes]:
        return self._objects.read(f"{self.evaluation.problem_set.folder}/problems", offset, size)


@dataclass
class JudgedTask:
    judged: Judged
    id: str
    listing: Listing
    positions: list[int]

    def outcomes(self) -> Iterator[Outcome]:
        return map(self.judged.at, self.positions)

    def each(self, describe: Callable[["JudgedTask", Outcome], Row]) -> Iterator[Row]:
        return map(partial(describe, self), self.outcomes())

    @cached_property
    def problem(self) -> Problem:
        return read_problem(self.judged.read_problems, self.listing.entry.offset, self.listing.entry.size)[0]

    def input_of(self, case: int) -> bytes:
        entry, sizes = self.listing.entry, self.problem.case_sizes
        if case >= len(sizes):  # The sandbox named it, and may have been taken over.
            return b"null"
        return b"".join(self.judged.read_problems(entry.offset + entry.size + self._starts[case], sizes[case][0]))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(sum, self.problem.case_sizes))]

    def program(self, outcome: Outcome) -> str:
        row = outcome.row
        return outcome.code if isinstance(row.get("solution"), str) else self.problem.prompt + outcome.code
