from typing import Any

from marshmallow import Schema, fields, validate

from sandfarm_api.http.endpoints import Call, Routes
from sandfarm_api.http.fields import Timestamp, count
from sandfarm_core.errors import RequestError
from sandfarm_core.fleet.stats import HISTORY_S
from sandfarm_core.states import TaskKind

routes = Routes("stats")

_COUNTED = {
    "sandboxes": "sandbox",
    "operations": "operation",
    "jobs": TaskKind.JOB,
    "builds": TaskKind.BUILD,
    "evaluations": "evaluation",
    "job_outcomes": "job outcome",
    "evaluation_outcomes": "evaluation outcome",
}


class StatsQuery(Schema):
    scope = fields.String(
        validate=validate.OneOf(["project", "fleet"]),
        load_default=None,
        metadata={"description": "By default `fleet` for an operator key, and `project` for any other."},
    )
    history = count(0, HISTORY_S, load_default=0, metadata={"description": "How many seconds of samples to add."})


class CapacitySchema(Schema):
    hosts = fields.Integer(metadata={"description": "Those that can be given work. The sizes are theirs."})
    silent_hosts = fields.Integer()
    draining_hosts = fields.Integer(metadata={"description": "Drained ones too."})
    barred_hosts = fields.Integer(metadata={"description": "Cordoned, low on disk, or with a worker that is stopping."})
    cpus = fields.Integer()
    reserved_cpus = fields.Integer()
    memory_mib = fields.Integer()
    reserved_memory_mib = fields.Integer()
    warm_machines = fields.Integer()


class StatsSampleSchema(Schema):
    sampled_at = Timestamp()
    running_sandboxes = fields.Integer()
    queued_sandboxes = fields.Integer()
    running_tasks = fields.Integer(metadata={"description": "Jobs, builds, and shards of evaluations."})
    queued_tasks = fields.Integer()
    creates = fields.Integer(metadata={"description": "Those that have succeeded since the sample before."})
    create_p50_ms = fields.Float(allow_none=True)
    create_p95_ms = fields.Float(allow_none=True)
    cpu_percent = fields.Float(allow_none=True, metadata={"description": "How much of the fleet's is reserved."})
    memory_percent = fields.Float(allow_none=True)


def _by_state() -> fields.Dict:
    description = "By state. The number for a final state is a total that only rises."
    return fields.Dict(fields.String(), fields.Integer(), metadata={"description": description})


class StatsSchema(Schema):
    scope = fields.String(metadata={"enum": ["project", "fleet"]})
    project = fields.String(metadata={"description": "The key's."})
    read_at = Timestamp()
    has_scheduler = fields.Boolean()
    sandboxes = _by_state()
    operations = _by_state()
    jobs = _by_state()
    builds = _by_state()
    evaluations = _by_state()
    job_outcomes = fields.Dict(fields.String(), fields.Integer(), metadata={"description": "Totals by outcome."})
    evaluation_outcomes = fields.Dict(fields.String(), fields.Integer(), metadata={"description": "Likewise."})
    capacity = fields.Nested(CapacitySchema, allow_none=True, metadata={"description": "Only for the fleet."})
    history = fields.List(fields.Nested(StatsSampleSchema), metadata={"description": "Oldest first."})


@routes.add("GET", "/stats", query=StatsQuery(), reply=StatsSchema())
def get_stats(call: Call) -> dict[str, Any]:
    """Count the project's or the fleet's records by state"""
    is_operator = call.key.role == "operator"
    scope = call.query["scope"] or ("fleet" if is_operator else "project")
    if scope == "fleet" and not is_operator:
        raise RequestError("forbidden", "the fleet's numbers need an operator key")
    overview = call.store.stats.overview(None if scope == "fleet" else call.project, call.query["history"])
    return {
        "scope": scope,
        "project": call.project,
        **{name: getattr(overview, name) for name in ("read_at", "has_scheduler", "capacity", "history")},
        **{field: overview.counts[name] for field, name in _COUNTED.items()},
    }
