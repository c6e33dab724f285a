from typing import Any, Literal, get_args

from marshmallow import Schema, ValidationError, fields, post_load, validate, validates_schema

from sandfarm_api.http import inputs
from sandfarm_api.http.endpoints import BEGINS_WORK, Call, Routes
from sandfarm_api.http.fields import environment, isolation, labels, seconds, text
from sandfarm_api.http.schemas import AcceptedSchema, LabeledQuery, SandboxSchema, labeled_filter, page_of
from sandfarm_api.network.policies import policy_field
from sandfarm_api.sandboxes.creation import allowed_lifetime, place_sandbox
from sandfarm_api.sandboxes.lifecycle import stop_sandbox
from sandfarm_api.sandboxes.lifecycle_routes import StartingFields, accepted
from sandfarm_api.sandboxes.links import connect_ahead
from sandfarm_api.server.open_links import MIN_IDLE_TIMEOUT_S
from sandfarm_api.templates.choice import ImageFields
from sandfarm_api.volumes.mounts import mounts_field
from sandfarm_core.records import Change, ExpiryAction, IdleAction, IdlePolicy, Sandbox
from sandfarm_core.settings import DAY_S
from sandfarm_core.states import SandboxState

routes = Routes("sandboxes")

MIN_CHECKPOINT_INTERVAL_S = 10


class RestFields(Schema):
    idle_timeout = fields.Float(
        validate=validate.Range(MIN_IDLE_TIMEOUT_S, 365 * DAY_S),
        allow_none=True,
        metadata={"description": "Seconds without a call or an open stream, after which it is put to sleep."},
    )
    on_idle = fields.String(
        validate=validate.OneOf(get_args(IdleAction)), metadata={"description": "`pause` by default."}
    )
    on_expiry = fields.String(
        validate=validate.OneOf(get_args(ExpiryAction)),
        metadata={
            "description": "What happens when its time is up: by default `end`, or `suspend` without a lifetime."
        },
    )
    checkpoint_every = fields.Float(
        validate=validate.Range(MIN_CHECKPOINT_INTERVAL_S, 365 * DAY_S),
        allow_none=True,
        metadata={"description": "Seconds between checkpoints. If its host is lost, it comes back from the latest."},
    )

    @post_load
    def join_idle(self, body: dict[str, Any], **_: Any) -> dict[str, Any]:
        """`idle` is there only if `idle_timeout` was given, and is None if that was null."""
        if "idle_timeout" in body:
            timeout_s, action = body.pop("idle_timeout"), body.pop("on_idle", "pause")
            body["idle"] = IdlePolicy(timeout_s, action) if timeout_s else None
        return body

    @validates_schema
    def check_idle(self, body: dict[str, Any], **_: Any) -> None:
        if "on_idle" in body and not body.get("idle_timeout"):
            raise ValidationError("Must be given together with idle_timeout.", "on_idle")


class NewSandboxSchema(ImageFields, RestFields, StartingFields):
    template = text(256, allow_none=True, metadata={"description": "`base` by default."})
    snapshot = text(256, allow_none=True, metadata={"description": "A snapshot's id or name, in place of a template."})
    from_disk = fields.Boolean(metadata={"description": "Start from the snapshot's disk, without its memory."})
    network = policy_field()
    volumes = mounts_field()
    env = environment()
    labels = labels()
    lifetime = seconds("How long it lives once it runs. Without one, use keeps it alive", allow_none=True)
    isolation = isolation()

    @validates_schema
    def check_source(self, body: dict[str, Any], **_: Any) -> None:
        if body.get("snapshot") and (body.get("template") or body.get("image")):
            raise ValidationError("Must not be given together with a template or an image.", "snapshot")
        if body.get("memory") and not body.get("snapshot"):
            raise ValidationError("Must be given together with a snapshot.", "memory")


class ExtensionSchema(RestFields):
    lifetime = seconds("How long it lives from now on")

    @validates_schema
    def check_not_empty(self, body: dict[str, Any], **_: Any) -> None:
        if not body:
            raise ValidationError("Must be given, unless idle_timeout, on_expiry or checkpoint_every is.", "lifetime")


class SandboxQuery(LabeledQuery):
    state = fields.List(
        fields.Enum(SandboxState, by_value=True),
        load_default=[state for state in SandboxState if state is not SandboxState.ENDED],
    )
    template = fields.String(load_default=None)
    host = fields.String(load_default=None)
    volume_id = fields.String(load_default=None)


@routes.add("POST", "/sandboxes", body=NewSandboxSchema(), reply=AcceptedSchema(), **BEGINS_WORK)
def create_sandbox(call: Call) -> tuple[Change, int]:
    """Create a sandbox

    With `Prefer: wait`, status 200 says that the operation has ended; its `state` says how.
    """
    wait_s = inputs.preferred_wait_s()
    change = place_sandbox(call.farm, call.project, idempotency=inputs.idempotency(call.body), **call.body)
    change, status = accepted(call, change, wait_s)
    if change.sandbox.takes_calls:
        connect_ahead(call.farm, change.sandbox)
    return change, status


@routes.add("GET", "/sandboxes", query=SandboxQuery(), reply=page_of(SandboxSchema))
def list_sandboxes(call: Call) -> Any:
    """List sandboxes, newest first

    Ended ones are listed only if `state` asks for them. A sandbox must carry every `label`.
    """
    states, template, host, volume_id = map(call.query.__getitem__, ("state", "template", "host", "volume_id"))
    is_sought = labeled_filter(call.query)

    def matches(sandbox: Sandbox) -> bool:
        return (
            sandbox.shown_state in states
            and template in (None, sandbox.template.name)
            and host in (None, sandbox.host)
            and volume_id in (None, *(mount.volume_id for mount in sandbox.mounts))
            and is_sought(sandbox)
        )

    return call.page(call.store.sandboxes, matches, only_open=SandboxState.ENDED not in states)


@routes.add("GET", "/sandboxes/<sandbox_id>", reply=SandboxSchema())
def get_sandbox(call: Call, sandbox_id: str) -> Sandbox:
    """Get a sandbox"""
    return call.store.sandboxes.get(call.project, sandbox_id)


@routes.add("PATCH", "/sandboxes/<sandbox_id>", body=ExtensionSchema(), reply=SandboxSchema())
def extend_sandbox(call: Call, sandbox_id: str) -> Sandbox:
    """Set how much longer a sandbox lives, what happens then, its idle policy or its checkpoints

    An `idle_timeout` of null removes the policy, and a `checkpoint_every` of null ends checkpoints.
    """
    body = call.body
    idle: IdlePolicy | Literal[False] | None = (body["idle"] or False) if "idle" in body else None
    lifetime_s = allowed_lifetime(call.farm, body.get("lifetime"))
    every_s = (body["checkpoint_every"] or 0) if "checkpoint_every" in body else None
    return call.store.sandboxes.update(
        call.project, sandbox_id, lifetime_s, idle, on_expiry=body.get("on_expiry"), checkpoint_every_s=every_s
    )


@routes.add("DELETE", "/sandboxes/<sandbox_id>", reply=AcceptedSchema(), statuses=(202, 200), headers=("Prefer",))
def delete_sandbox(call: Call, sandbox_id: str) -> tuple[Change, int]:
    """Delete a sandbox

    Deleting one that has ended succeeds, and leaves its `end_reason` as it is.
    """
    wait_s = inputs.preferred_wait_s()
    return accepted(call, stop_sandbox(call.farm, call.project, sandbox_id), wait_s)
