"""Turns the jobs of one request into one stored object and one step in Redis."""

from functools import cache
from typing import Any

import msgspec

from sandfarm_api.farm import Farm
from sandfarm_api.template_choice import choose_template
from sandfarm_core.errors import RequestError, invalid
from sandfarm_core.jobs import JobInput
from sandfarm_core.records import Span, Task, TaskOrder, new_id
from sandfarm_core.shapes import choose_shape
from sandfarm_core.states import TaskKind
from sandfarm_scheduler.placement import Idempotency

DEFAULT_TIMEOUT_S = 300


def accept_jobs(farm: Farm, project: str, body: dict[str, Any], idempotency: Idempotency | None) -> list[Task]:
    """Queue all of the jobs, or none."""
    folder = f"job-inputs/{new_id('in')}"
    key, packed = f"{folder}/input", bytearray()
    find_template = cache(lambda name: choose_template(farm, project, name).template)
    orders = []
    for index, job in enumerate(body.get("jobs", [body])):
        try:
            encoded = msgspec.msgpack.encode(_input_of(job, farm.settings.max_lifetime_s))
            order = TaskOrder(
                id=new_id("job"),
                kind=TaskKind.JOB,
                template=find_template(job["template"]),
                shape=choose_shape(farm.settings, job.get("cpus"), job.get("memory_mib"), job.get("disk_mib")),
                input=Span(key, len(packed), len(encoded)),
                priority=job.get("priority") or 0,
                labels=job.get("labels") or {},
                isolation=job.get("isolation"),
                deadline_s=job.get("deadline"),
            )
        except RequestError as error:
            raise _naming_field(error, f"jobs.{index}." if "jobs" in body else "") from None
        orders.append(order)
        packed += encoded

    farm.objects.create(key, bytes(packed))
    with farm.discarding_if_refused(folder):
        queued = farm.placement.submit_jobs(project, orders, idempotency)
    if queued[0].id != orders[0].id:
        farm.store.garbage.add(folder)
    return queued


def _input_of(job: dict[str, Any], max_timeout_s: float) -> JobInput:
    timeout_s = job.get("timeout") or min(DEFAULT_TIMEOUT_S, max_timeout_s)
    if timeout_s > max_timeout_s:
        raise invalid("timeout", f"this farm allows at most {max_timeout_s} seconds")
    return JobInput(
        command=job["command"],
        env=job.get("env") or {},
        cwd=job.get("cwd"),
        user=job.get("user"),
        stdin=job.get("stdin") or job.get("stdin_base64", b""),
        files=job.get("files") or {},
        timeout_s=timeout_s,
        collect=job["collect"],
    )


def _naming_field(error: RequestError, prefix: str) -> RequestError:
    """Of the refusals above, only a template's comes without a field."""
    ((field, problems),) = error.details.get("fields", {"template": [str(error)]}).items()
    return RequestError(error.code, f"{prefix}{field}: {problems[0]}", fields={prefix + field: problems})
