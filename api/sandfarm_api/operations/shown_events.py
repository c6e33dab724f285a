"""An event's record as the API shows it, in a stream or to a webhook."""

from typing import Any

from marshmallow import Schema

from sandfarm_api.evaluations.schemas import EvaluationSchema
from sandfarm_api.http.schemas import OperationSchema, SandboxSchema
from sandfarm_api.jobs.schemas import JobSchema
from sandfarm_api.templates.schemas import BuildSchema
from sandfarm_core.operations.events import Event
from sandfarm_core.records import Task
from sandfarm_core.states import TaskKind

SCHEMAS: dict[str, Schema] = {
    "operation": OperationSchema(),
    "sandbox": SandboxSchema(),
    "job": JobSchema(),
    "build": BuildSchema(),
    "evaluation": EvaluationSchema(),
}


def noun_of(event: Event) -> str:
    if isinstance(event, Task):
        return "build" if event.kind is TaskKind.BUILD else "job"
    return type(event).__name__.lower()


def shown(event: Event) -> Any:
    return SCHEMAS[noun_of(event)].dump(event)
