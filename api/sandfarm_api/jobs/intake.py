"""Turns the jobs of one request into one stored object and one step in Redis."""

from functools import cache, partial
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from sandfarm_api.farm import Farm
from sandfarm_api.network.policies import stored_policy
from sandfarm_api.templates.choice import choose_template
from sandfarm_api.volumes.mounts import Wish, chosen_mounts
from sandfarm_core.errors import RequestError, invalid
from sandfarm_core.jobs.stored import JobInput, load
from sandfarm_core.network.policy import decode_policy
from sandfarm_core.placement.placement import Idempotency
from sandfarm_core.records import Span, Task, TaskOrder, new_id
from sandfarm_core.sandboxes.shapes import choose_shape
from sandfarm_core.states import TaskKind
from sandfarm_core.storage.uploads import Uploads
from sandfarm_core.templates.builds import AwaitingJob

DEFAULT_TIMEOUT_S = 300
_SIZES = ("cpus", "memory_mib", "disk_mib")


def accept_jobs(farm: Farm, project: str, body: dict[str, Any], idempotency: Idempotency | None) -> list[Task]:
    """Queue all of the jobs, or none."""
    folder = f"job-inputs/{new_id('in')}"
    key, packed = f"{folder}/input", bytearray()
    choose = cache(partial(choose_template, farm, project))
    find_volume = cache(partial(farm.store.volumes.get, project))
    orders = []
    for index, job in enumerate(body.get("jobs", [body])):
        try:
            encoded = msgspec.msgpack.encode(_input_of(job, farm.settings.max_lifetime_s))
            choice = choose(job["template"], job.get("image"), job.get("registry_auth"))
            network = stored_policy(farm.store, project, job.get("network")) or choice.template.network
            sizes = {name: job.get(name) or getattr(choice.shape, name, None) for name in _SIZES}
            make_order = partial(AwaitingJob, awaits=choice.awaits) if choice.awaits else partial(TaskOrder)
            order = make_order(
                id=new_id("job"),
                kind=TaskKind.JOB,
                template=replace(choice.template, network=network),
                shape=choose_shape(farm.settings, **sizes),
                input=Span(key, len(packed), len(encoded)),
                priority=job.get("priority") or 0,
                labels=job.get("labels") or {},
                isolation=job.get("isolation"),
                deadline_s=job.get("deadline"),
                mounts=chosen_mounts(find_volume, job.get("volumes")),
            )
        except RequestError as error:
            raise _naming_field(error, f"jobs.{index}." if "jobs" in body else "") from None
        orders.append(order)
        packed += encoded

    Uploads(farm.store.database).expect_jobs(folder)
    farm.objects_of(project).create(key, bytes(packed))
    with farm.discarding_if_refused(folder):
        queued = farm.placement.submit_jobs(project, orders, idempotency)
    if queued[0].id != orders[0].id:
        farm.store.garbage.add(folder)
    return queued


def submission_like(farm: Farm, job: Task) -> dict[str, Any]:
    """A body for `accept_jobs`."""
    given = load(farm.objects, job.input, JobInput)
    return {
        **asdict(given),
        **asdict(job.shape),
        "timeout": given.timeout_s,
        "template": None if given.image else job.template.name,
        "network": decode_policy(job.template.network).shown() if given.has_own_network else None,
        "volumes": {mount.path: Wish(mount.volume_id, mount.is_read_only) for mount in job.mounts},
        "isolation": job.isolation,
        "labels": job.labels,
        "priority": job.priority,
        "deadline": job.deadline_s,
    }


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
        image=job.get("image"),
        has_own_network=job.get("network") is not None,
    )


def _naming_field(error: RequestError, prefix: str) -> RequestError:
    """Of the refusals above, only a template's comes without a field."""
    ((field, problems),) = error.details.get("fields", {"template": [str(error)]}).items()
    return RequestError(error.code, f"{prefix}{field}: {problems[0]}", fields={prefix + field: problems})
