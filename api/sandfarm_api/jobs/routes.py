import posixpath
from typing import Any

from flask import Response, request
from marshmallow import Schema, fields, validate

from sandfarm_api.http import inputs
from sandfarm_api.http.endpoints import BEGINS_WORK, BYTES, Call, Routes, attachment, streamed
from sandfarm_api.http.fields import count, flag, text
from sandfarm_api.http.schemas import LabeledQuery, labeled_filter, page_of, state_filter
from sandfarm_api.jobs.intake import accept_jobs, submission_like
from sandfarm_api.jobs.output import JobOutput
from sandfarm_api.jobs.schemas import ArtifactListSchema, JobInputSchema, JobSchema, SubmissionSchema, SubmittedSchema
from sandfarm_core.errors import RequestError, invalid, not_found
from sandfarm_core.jobs import stored as jobs
from sandfarm_core.jobs.stored import ArtifactIndex, JobInput
from sandfarm_core.records import Task
from sandfarm_core.states import JobOutcome, TaskKind
from sandfarm_core.storage.objects import read_span

routes = Routes("jobs")

MAX_BODY_BYTES = 32 << 20


class JobQuery(LabeledQuery):
    state = state_filter()
    outcome = fields.List(fields.Enum(JobOutcome, by_value=True), load_default=[])


class OutputQuery(Schema):
    stream = fields.String(load_default="stdout", validate=validate.OneOf(["stdout", "stderr"]))
    offset = count(0, jobs.MAX_STREAM_BYTES, load_default=0)
    follow = flag("Stream it until the job has ended.")


class ArtifactQuery(Schema):
    path = text(4096, required=True, metadata={"description": "As the list of artifacts has it."})


@routes.add(
    "POST", "/jobs", body=SubmissionSchema(), max_body_bytes=MAX_BODY_BYTES, reply=SubmittedSchema(), **BEGINS_WORK
)
def submit_jobs(call: Call) -> tuple[Any, int]:
    """Submit one job, or up to 1,000

    All are queued, or none. For one job with `Prefer: wait`, status 200 says that it has ended.
    """
    wait_s, is_bulk = inputs.preferred_wait_s(), "jobs" in call.body
    if wait_s and is_bulk:
        raise invalid("Prefer", "`wait` is for one job, not for `jobs`")
    queued = accept_jobs(call.farm, call.project, call.body, inputs.idempotency(call.body))
    if is_bulk:
        return {"job_ids": [job.id for job in queued]}, 202
    job = call.await_end(call.store.tasks, queued[0].id, wait_s) if wait_s else queued[0]
    return job, 200 if job.state.is_final else 202


@routes.add("GET", "/jobs", query=JobQuery(), reply=page_of(JobSchema))
def list_jobs(call: Call) -> Any:
    """List jobs, newest first

    A job must carry every `label`.
    """
    states, outcomes, is_sought = call.query["state"], call.query["outcome"], labeled_filter(call.query)

    def matches(job: Task) -> bool:
        is_listed = job.kind is TaskKind.JOB and job.state in states and is_sought(job)
        return is_listed and (not outcomes or jobs.outcome_of(job) in outcomes)

    return call.page(call.store.tasks, matches, only_open=not any(state.is_final for state in states))


@routes.add("GET", "/jobs/<job_id>", reply=JobSchema(), headers=("Prefer",))
def get_job(call: Call, job_id: str) -> Task:
    """Get a job, or wait for its end"""
    return call.await_end(call.store.tasks, job_id, inputs.preferred_wait_s())


@routes.add("POST", "/jobs/<job_id>/cancel", reply=JobSchema())
def cancel_job(call: Call, job_id: str) -> Task:
    """Cancel a job that is queued or running"""
    return call.store.tasks.cancel_job(call.project, job_id)


@routes.add("POST", "/jobs/<job_id>/rerun", reply=JobSchema(), statuses=(202,), headers=("Idempotency-Key",))
def rerun_job(call: Call, job_id: str) -> Task:
    """Submit a new job that is like this one

    It gets what the name of the template stands for now.
    """
    again = submission_like(call.farm, call.store.tasks.get(call.project, job_id))
    return accept_jobs(call.farm, call.project, again, inputs.idempotency({}))[0]


@routes.add("GET", "/jobs/<job_id>/input", reply=JobInputSchema())
def get_job_input(call: Call, job_id: str) -> JobInput:
    """Get a job's command, and the names of its variables and files"""
    return jobs.load(call.farm.objects, call.store.tasks.get(call.project, job_id).input, JobInput)


@routes.add("GET", "/jobs/<job_id>/output", query=OutputQuery(), reply=BYTES, reply_headers=("Sandfarm-Attempt",))
def read_job_output(call: Call, job_id: str) -> Response:
    """Read a job's stdout or stderr

    The header `Sandfarm-Attempt` says whose bytes these are. If the job is run again, the connection is cut.
    """
    job = call.store.tasks.get(call.project, job_id)
    if not call.query["follow"]:
        _require_ended(job, "wait for it, or follow its output")
    caller = request.environ.get("gunicorn.socket")
    output = JobOutput(call.farm, job, call.query["stream"], call.query["offset"], caller)
    return streamed(output.blocks(), BYTES, {"Sandfarm-Attempt": str(output.attempt), "X-Accel-Buffering": "no"})


@routes.add("GET", "/jobs/<job_id>/artifacts", reply=ArtifactListSchema())
def list_artifacts(call: Call, job_id: str) -> ArtifactIndex:
    """List a job's artifacts, and the paths that were missing or left out"""
    job = call.store.tasks.get(call.project, job_id)
    _require_ended(job, "its artifacts are collected at its end")
    result = jobs.result_of(job)
    return jobs.load(call.farm.objects, result.index, ArtifactIndex) if result and result.index else ArtifactIndex()


@routes.add("GET", "/jobs/<job_id>/artifact", query=ArtifactQuery(), reply=BYTES)
def read_artifact(call: Call, job_id: str) -> Response:
    """Read one artifact"""
    path = posixpath.normpath(call.query["path"])
    for artifact in list_artifacts(call, job_id).artifacts:
        if artifact.path == path:
            headers = attachment(posixpath.basename(path)) | {"Content-Length": str(artifact.content.size)}
            return streamed(read_span(call.farm.objects, artifact.content), BYTES, headers)
    raise not_found("artifact", path)


def _require_ended(job: Task, advice: str) -> None:
    if not job.state.is_final:
        raise RequestError("not_finished", f"job {job.id} is still {job.state}; {advice}")
