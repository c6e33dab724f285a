"""What an operator needs for upgrades: the saves that depend on a kind of host, and the age of what is built in."""

from typing import Any

from marshmallow import Schema, fields

from sandfarm_api.http.endpoints import Call, Routes
from sandfarm_api.http.fields import Timestamp, flag
from sandfarm_api.http.schemas import page_of
from sandfarm_core.errors import RequestError
from sandfarm_core.fleet.kinds import SAVE_TYPES
from sandfarm_core.store import Store

routes = Routes("fleet")


def _fact(name: str) -> fields.String:
    description = "Null if only workers of an earlier release had this kind."
    return fields.String(
        attribute=f"facts.{name}", allow_none=True, dump_default=None, metadata={"description": description}
    )


class HostKindSchema(Schema):
    id = fields.String()
    kernel = _fact("kernel")
    cpu = _fact("cpu")
    firecracker = _fact("firecracker")
    hosts = fields.Integer(metadata={"description": "Those that send heartbeats, and are not draining."})
    draining_hosts = fields.Integer()
    suspended = fields.Integer(attribute="saves.suspended")
    snapshots = fields.Integer(attribute="saves.snapshot")
    checkpoints = fields.Integer(attribute="saves.checkpoint")
    counted_at = Timestamp(allow_none=True, metadata={"description": "When the saves were counted."})


class KindQuery(Schema):
    recount = flag("Count the saves now, which reads every sandbox and snapshot. Otherwise they are minutes old.")


class SaveSchema(Schema):
    id = fields.String(metadata={"description": "Of the sandbox or the snapshot."})
    type = fields.String(metadata={"enum": list(SAVE_TYPES)})
    project = fields.String()
    saved_at = Timestamp(allow_none=True)


class BuiltInPartSchema(Schema):
    name = fields.String(metadata={"description": "`kernel`, `tools` or a template."})
    built_at = Timestamp()


class BuiltInSchema(Schema):
    edition = fields.String(metadata={"description": "Empty until the first update."})
    is_building = fields.Boolean()
    error = fields.String(allow_none=True, metadata={"description": "Why the last update failed."})
    hosts_behind = fields.List(fields.String(), metadata={"description": "Those that still use an earlier edition."})
    parts = fields.List(fields.Nested(BuiltInPartSchema), metadata={"description": "Those that have been built."})


@routes.add("GET", "/host-kinds", reply=page_of(HostKindSchema), query=KindQuery(), for_operators=True)
def list_host_kinds(call: Call) -> dict[str, Any]:
    """List the kinds of host, with the saves whose memory only that kind can load (operators only)"""
    return {"data": call.store.host_kinds.all(recount=call.query["recount"])}


@routes.add("GET", "/host-kinds/<host_kind>/saves", reply=page_of(SaveSchema), for_operators=True)
def list_saves_of_kind(call: Call, host_kind: str) -> dict[str, Any]:
    """List the saves of all projects that depend on a kind of host (operators only)"""
    return {"data": call.store.host_kinds.saves_on(host_kind)}


def built_in_status(store: Store) -> dict[str, Any]:
    editions = store.templates.editions
    state = editions.state()
    return {
        "edition": state.edition,
        "is_building": state.wanted is not None,
        "error": state.error,
        "hosts_behind": [host.id for host in store.hosts.fresh() if host.edition != state.edition],
        "parts": [{"name": name, "built_at": built_at} for name, built_at in editions.dates(state.edition).items()],
    }


@routes.add("GET", "/built-in", reply=BuiltInSchema(), for_operators=True)
def get_built_in(call: Call) -> dict[str, Any]:
    """See how old the guest kernel, the tools and the built-in templates are (operators only)"""
    return built_in_status(call.store)


@routes.add("POST", "/built-in/update", reply=BuiltInSchema(), statuses=(202,), for_operators=True)
def update_built_in(call: Call) -> dict[str, Any]:
    """Build them again from today's Debian packages, and move every host to them (operators only)

    Running and saved sandboxes keep what they have.
    """
    if old := [host.id for host in call.store.hosts.all() if host.store_version < 2]:
        raise RequestError("not_finished", f"host {old[0]} runs an earlier release; upgrade every worker first")
    call.store.templates.editions.ask_for_new()
    return built_in_status(call.store)
