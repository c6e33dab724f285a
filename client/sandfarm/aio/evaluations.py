"""Evaluations. Reading and hashing a large set takes a while, so those happen in a thread."""

import asyncio
import builtins
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Unpack

from sandfarm import evaluation_calls as calls
from sandfarm.aio.transport import AsyncTransport
from sandfarm.calls import WAIT_S
from sandfarm.datasets import read_samples
from sandfarm.errors import NotFound
from sandfarm.evaluation_calls import Problems, Samples
from sandfarm.evaluation_models import Evaluation, EvaluationOptions, ProblemSet, SampleResult


class AsyncEvaluations:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def upload_problems(self, problems: Problems) -> ProblemSet:
        upload = await asyncio.to_thread(calls.ProblemUpload, problems)
        with suppress(NotFound):
            return await self._transport.send(upload.find)
        with calls.locating_rows(upload.problems):
            return await self._transport.send(upload.put)

    async def submit(
        self, problems: Problems | ProblemSet, samples: Samples, **options: Unpack[EvaluationOptions]
    ) -> Evaluation:
        rows = await asyncio.to_thread(read_samples, samples)
        uploaded = problems if isinstance(problems, ProblemSet) else await self.upload_problems(problems)
        with calls.locating_rows(rows):
            return await self._transport.send(calls.submit(uploaded, rows, options))

    async def get(self, evaluation_id: str, *, wait: float = 0) -> Evaluation:
        return await self._transport.send(calls.get(evaluation_id, wait))

    def list(self) -> AsyncIterator[Evaluation]:
        return self._transport.pages(calls.list_all())

    async def cancel(self, evaluation_id: str) -> Evaluation:
        return await self._transport.send(calls.cancel(evaluation_id))

    async def wait(self, evaluation_id: str) -> Evaluation:
        while (evaluation := await self.get(evaluation_id, wait=WAIT_S)).ended_at is None:
            pass
        return evaluation

    async def results(self, evaluation_id: str) -> builtins.list[SampleResult]:
        return await self._transport.send(calls.results(evaluation_id))
