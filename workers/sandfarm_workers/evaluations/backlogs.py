"""The samples that a host's shards have yet to judge. Nobody can tell beforehand which of them will loop for ever."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from sandfarm_core.evaluations.judging import Judgement, Sample
from sandfarm_core.records import Task

_BATCH_SAMPLES, _BATCH_BYTES = 16, 1 << 20
_DECODER = msgspec.json.Decoder(Sample)

Judge = Callable[["Batch"], Iterable[Judgement]]


class Topic(NamedTuple):
    """A problem's span of its set, and the language of some samples for it."""

    offset: int
    size: int
    language: str


@dataclass
class Batch:
    topic: Topic
    file: Path
    start: int
    size: int = 0
    count: int = 0
    _claim: threading.Lock = field(default_factory=threading.Lock)
    _judgements: list[Judgement] | None = None  # from another shard

    @property
    def is_free(self) -> bool:
        return not (self._claim.locked() or self._judgements)

    def finish(self, judge: Judge) -> Iterable[Judgement]:
        """For its own shard, which waits if another is at it."""
        self._claim.acquire()
        return self._judgements or judge(self)

    def take_over(self, judge: Judge) -> None:
        """For another shard. If that fails, the batch is free again."""
        if self._claim.acquire(blocking=False):
            try:
                self._judgements = self._judgements or list(judge(self))
            finally:
                self._claim.release()

    def samples(self) -> list[Sample]:
        with self.file.open("rb") as file:
            file.seek(self.start)
            return _DECODER.decode_lines(file.read(self.size))


def batches_in(path: Path, default_language: str) -> list[Batch]:
    batches: list[Batch] = []
    with path.open("rb") as file:
        for line in file:
            sample = _DECODER.decode(line)
            problem = sample.problem
            topic = Topic(problem.offset, problem.size, problem.language or sample.language or default_language)
            last = batches[-1] if batches else None
            if not last or last.topic != topic or last.count == _BATCH_SAMPLES or last.size > _BATCH_BYTES:
                batches.append(last := Batch(topic, path, last.start + last.size if last else 0))
            last.size += len(line)
            last.count += 1
    return batches


class Backlogs:
    """A shard works through its batches from the front. One that has finished takes others' from the back."""

    def __init__(self) -> None:
        self._open: dict[object, tuple[Task, list[Batch]]] = {}

    @contextmanager
    def offering(self, shard: Task, batches: list[Batch]) -> Iterator[None]:
        self._open[key := object()] = shard, batches
        try:
            yield
        finally:
            del self._open[key]

    def open_to(self, shard: Task) -> list[Batch]:
        """Those of its evaluation that need the same sandbox, beginning with the shard that is furthest behind."""
        backlogs = [
            [batch for batch in reversed(batches) if batch.is_free]
            for other, batches in self._open.copy().values()
            if (other.evaluation_id, other.template, other.shape) == (shard.evaluation_id, shard.template, shard.shape)
        ]
        return [batch for backlog in sorted(backlogs, key=len, reverse=True) for batch in backlog]
