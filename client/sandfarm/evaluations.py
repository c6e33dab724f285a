"""Batches of samples, judged against their problems' tests."""

import builtins
from collections.abc import Iterator
from contextlib import suppress
from typing import Unpack

from sandfarm import evaluation_calls as calls
from sandfarm.calls import WAIT_S
from sandfarm.datasets import read_samples
from sandfarm.errors import NotFound
from sandfarm.evaluation_calls import Problems, Samples
from sandfarm.evaluation_models import Evaluation, EvaluationOptions, ProblemSet, SampleResult
from sandfarm.transport import Transport


class Evaluations:
    """Problems and samples are each the path of a file, or a list of dicts."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def upload_problems(self, problems: Problems) -> ProblemSet:
        """Send problems, unless the farm has them already. Passing the result on saves reading them again."""
        upload = calls.ProblemUpload(problems)
        with suppress(NotFound):
            return self._transport.send(upload.find)
        with calls.locating_rows(upload.problems):
            return self._transport.send(upload.put)

    def submit(
        self, problems: Problems | ProblemSet, samples: Samples, **options: Unpack[EvaluationOptions]
    ) -> Evaluation:
        """Start an evaluation, which carries on without this client."""
        rows = read_samples(samples)
        uploaded = problems if isinstance(problems, ProblemSet) else self.upload_problems(problems)
        with calls.locating_rows(rows):
            return self._transport.send(calls.submit(uploaded, rows, options))

    def get(self, evaluation_id: str, *, wait: float = 0) -> Evaluation:
        """Get an evaluation, after waiting up to `wait` seconds (100 at most) for its end."""
        return self._transport.send(calls.get(evaluation_id, wait))

    def list(self) -> Iterator[Evaluation]:
        """Yield evaluations, newest first, fetching pages as they are needed."""
        return self._transport.pages(calls.list_all())

    def cancel(self, evaluation_id: str) -> Evaluation:
        return self._transport.send(calls.cancel(evaluation_id))

    def wait(self, evaluation_id: str) -> Evaluation:
        while (evaluation := self.get(evaluation_id, wait=WAIT_S)).ended_at is None:
            pass
        return evaluation

    def results(self, evaluation_id: str) -> builtins.list[SampleResult]:
        """Every result of an ended evaluation, in the samples' order. A farm_error is returned, not raised."""
        return self._transport.send(calls.results(evaluation_id))
