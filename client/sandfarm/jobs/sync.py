# Generated from aio.py by client/generate_sync.py. Change that file, not this one.
"""`client.jobs`."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Unpack

from sandfarm.commands.models import CommandLine, Stream
from sandfarm.errors import SandfarmError
from sandfarm.jobs import submission
from sandfarm.jobs.models import Artifacts, Job, JobFilters, JobOptions, JobSpec, parse_job, read_artifacts, read_job
from sandfarm.jobs.output import OutputCursor
from sandfarm.network.models import NetworkEntry, log_call
from sandfarm.transport import calls
from sandfarm.transport import on_threads as runtime
from sandfarm.transport.calls import WAIT_S, Call, path_of, read_bytes, read_page_with
from sandfarm.transport.retries import Backoff
from sandfarm.transport.sync import Feature


class Jobs(Feature):
    def submit(self, command: CommandLine, **options: Unpack[JobOptions]) -> Job:
        """Queue a command to run in a fresh sandbox. It may run more than once if the farm fails it."""
        body = submission.job_body({"command": command, **options})
        return self._transport.send(Call("POST", "/v1/jobs", read_job, json=body, headers=calls.idempotency_header()))

    def submit_many(self, jobs: Iterable[JobSpec]) -> list[str]:
        """Queue any number of jobs, and return their ids in order.

        They travel in several calls. If one fails, the error's `details["accepted"]` has the ids of the earlier ones.
        """
        with submission.accepted_ids() as accepted:
            for call in submission.submit_many(jobs):
                accepted += self._transport.send(call)
        return accepted

    def get(self, job_id: str) -> Job:
        return self._transport.send(Call("GET", path_of("jobs", job_id), read_job))

    def wait(self, job_id: str, *, timeout: float | None = None) -> Job:
        """Return a job once it has ended, in whichever way. After `timeout` seconds, raise `not_finished`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            headers = calls.wait_header(min(WAIT_S, deadline - time.monotonic()))
            job = self._transport.send(Call("GET", path_of("jobs", job_id), read_job, headers=headers))
            if job.ended_at:
                return job
            if time.monotonic() >= deadline:
                raise SandfarmError(f"job {job_id} has not ended within the time given", "not_finished")

    def list(self, **filters: Unpack[JobFilters]) -> Iterator[Job]:
        """Yield jobs, newest first, fetching pages as they are needed."""
        query = calls.label_query(filters) | {"limit": 500}
        return self._transport.pages(Call("GET", "/v1/jobs", read_page_with(parse_job), query))

    def cancel(self, job_id: str) -> Job:
        return self._transport.send(Call("POST", path_of("jobs", job_id, "/cancel"), read_job))

    def rerun(self, job_id: str) -> Job:
        """Queue a new job that is like this one."""
        path = path_of("jobs", job_id, "/rerun")
        return self._transport.send(Call("POST", path, read_job, headers=calls.idempotency_header()))

    def output(
        self, job_id: str, stream: Stream = "stdout", *, offset: int = 0, follow: bool = False
    ) -> Iterator[bytes]:
        """Yield an ended job's output, or with `follow` any job's as it comes.

        Raises `job_restarted` if what was yielded came from an attempt that is lost.
        """
        backoff = Backoff(self._transport.retry_for)
        cursor = OutputCursor(job_id, stream, offset, follow, backoff.reset)
        while True:
            try:
                with self._transport.open(cursor.resume()) as response:
                    cursor.on_open(response)
                    for block in response.iter_bytes():
                        yield cursor.advance(block)
                return
            except SandfarmError as error:
                runtime.sleep(backoff.pause_after(error))

    def network_log(self, job_id: str) -> Sequence[NetworkEntry]:
        """What the job was allowed and refused, newest first."""
        return self._transport.collect(log_call("jobs", job_id))

    def artifacts(self, job_id: str) -> Artifacts:
        return self._transport.send(Call("GET", path_of("jobs", job_id, "/artifacts"), read_artifacts))

    def artifact(self, job_id: str, path: str) -> bytes:
        return self._transport.send(Call("GET", path_of("jobs", job_id, "/artifact"), read_bytes, {"path": path}))
