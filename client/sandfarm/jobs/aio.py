"""`client.jobs`."""

import math
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Unpack

from sandfarm.commands.models import CommandLine, Stream
from sandfarm.errors import SandfarmError
from sandfarm.jobs import submission
from sandfarm.jobs.models import Artifacts, Job, JobFilters, JobOptions, JobSpec, parse_job, read_artifacts, read_job
from sandfarm.jobs.output import OutputCursor
from sandfarm.network.models import NetworkEntry, log_call
from sandfarm.transport import calls
from sandfarm.transport import on_asyncio as runtime
from sandfarm.transport.aio import AsyncFeature
from sandfarm.transport.calls import WAIT_S, Call, path_of, read_bytes, read_page_with
from sandfarm.transport.retries import Backoff


class AsyncJobs(AsyncFeature):
    async def submit(self, command: CommandLine, **options: Unpack[JobOptions]) -> Job:
        """Queue a command to run in a fresh sandbox. It may run more than once if the farm fails it."""
        body = submission.job_body({"command": command, **options})
        return await self._transport.send(
            Call("POST", "/v1/jobs", read_job, json=body, headers=calls.idempotency_header())
        )

    async def submit_many(self, jobs: Iterable[JobSpec]) -> list[str]:
        """Queue any number of jobs, and return their ids in order.

        They travel in several calls. If one fails, the error's `details["accepted"]` has the ids of the earlier ones.
        """
        with submission.accepted_ids() as accepted:
            for call in submission.submit_many(jobs):
                accepted += await self._transport.send(call)
        return accepted

    async def get(self, job_id: str) -> Job:
        return await self._transport.send(Call("GET", path_of("jobs", job_id), read_job))

    async def wait(self, job_id: str, *, timeout: float | None = None) -> Job:
        """Return a job once it has ended, in whichever way. After `timeout` seconds, raise `not_finished`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            headers = calls.wait_header(min(WAIT_S, deadline - time.monotonic()))
            job = await self._transport.send(Call("GET", path_of("jobs", job_id), read_job, headers=headers))
            if job.ended_at:
                return job
            if time.monotonic() >= deadline:
                raise SandfarmError(f"job {job_id} has not ended within the time given", "not_finished")

    def list(self, **filters: Unpack[JobFilters]) -> AsyncIterator[Job]:
        """Yield jobs, newest first, fetching pages as they are needed."""
        query = calls.label_query(filters) | {"limit": 500}
        return self._transport.pages(Call("GET", "/v1/jobs", read_page_with(parse_job), query))

    async def cancel(self, job_id: str) -> Job:
        return await self._transport.send(Call("POST", path_of("jobs", job_id, "/cancel"), read_job))

    async def rerun(self, job_id: str) -> Job:
        """Queue a new job that is like this one."""
        path = path_of("jobs", job_id, "/rerun")
        return await self._transport.send(Call("POST", path, read_job, headers=calls.idempotency_header()))

    async def output(
        self, job_id: str, stream: Stream = "stdout", *, offset: int = 0, follow: bool = False
    ) -> AsyncIterator[bytes]:
        """Yield an ended job's output, or with `follow` any job's as it comes.

        Raises `job_restarted` if what was yielded came from an attempt that is lost.
        """
        backoff = Backoff(self._transport.retry_for)
        cursor = OutputCursor(job_id, stream, offset, follow, backoff.reset)
        while True:
            try:
                async with self._transport.open(cursor.resume()) as response:
                    cursor.on_open(response)
                    async for block in response.iter_bytes():
                        yield cursor.advance(block)
                return
            except SandfarmError as error:
                await runtime.sleep(backoff.pause_after(error))

    async def network_log(self, job_id: str) -> Sequence[NetworkEntry]:
        """What the job was allowed and refused, newest first."""
        return await self._transport.collect(log_call("jobs", job_id))

    async def artifacts(self, job_id: str) -> Artifacts:
        return await self._transport.send(Call("GET", path_of("jobs", job_id, "/artifacts"), read_artifacts))

    async def artifact(self, job_id: str, path: str) -> bytes:
        return await self._transport.send(Call("GET", path_of("jobs", job_id, "/artifact"), read_bytes, {"path": path}))
