from typing import Any

from flask import g
from marshmallow import Schema, fields

from sandfarm_api.farm import current_farm
from sandfarm_api.http.endpoints import Call, Routes
from sandfarm_api.http.fields import Timestamp
from sandfarm_api.http.schemas import page_of
from sandfarm_core.errors import RequestError, not_found
from sandfarm_core.fleet.hosts import is_silent
from sandfarm_core.records import Host, Sandbox
from sandfarm_core.redis.database import HOST_FRESH_S
from sandfarm_core.states import HostState, Isolation, SandboxState

routes = Routes("fleet")


def _is_silent_now(host: Host) -> bool:
    if "redis_now" not in g:  # once for a whole list
        g.redis_now = current_farm().store.database.now()
    return is_silent(host, g.redis_now)


class HostSchema(Schema):
    id = fields.String()
    state = fields.Enum(HostState, by_value=True)
    isolation = fields.Enum(Isolation, by_value=True)
    kind = fields.String(metadata={"description": "Hosts of one kind can load each other's saved memory."})
    seen_at = Timestamp()
    is_silent = fields.Function(
        _is_silent_now,
        metadata={"type": "boolean", "description": "Its heartbeats have stopped, so it gets no work in any state."},
    )
    cpu_capacity = fields.Integer()
    reserved_cpus = fields.Integer()
    memory_capacity_mib = fields.Integer()
    reserved_memory_mib = fields.Integer()
    warm_machines = fields.Integer()
    cold_starts = fields.Integer(metadata={"description": "Sandboxes that it is starting without a warm machine."})
    disk_free_mib = fields.Integer(allow_none=True)
    cordoned_until = Timestamp(allow_none=True)
    cordon_cause = fields.String(allow_none=True)


class MoveSchema(Schema):
    id = fields.String()
    project = fields.String()
    outcome = fields.String(metadata={"enum": ["moved", "suspended"]})
    loses_processes = fields.Boolean()


class DrainPreviewSchema(Schema):
    sandboxes = fields.List(fields.Nested(MoveSchema))
    tasks = fields.Integer(metadata={"description": "Jobs, shards and builds that the drain would wait for."})


@routes.add("GET", "/hosts", reply=page_of(HostSchema), for_operators=True)
def list_hosts(call: Call) -> dict[str, Any]:
    """List the worker hosts (operators only)"""
    return {"data": call.store.hosts.all()}


@routes.add("GET", "/hosts/<host_id>", reply=HostSchema(), for_operators=True)
def get_host(call: Call, host_id: str) -> Host:
    """Get a worker host (operators only)"""
    if host := call.store.hosts.get(host_id):
        return host
    raise not_found("host", host_id)


@routes.add("GET", "/hosts/<host_id>/drain", reply=DrainPreviewSchema(), for_operators=True)
def preview_drain(call: Call, host_id: str) -> dict[str, Any]:
    """See what draining a host would do (operators only)

    It counts a sandbox as moved if another host is of the right kind and size, however full that host is now.
    """
    host, store = get_host(call, host_id), call.store
    alike = [h for h in store.hosts.all() if (h.isolation, h.kind) == (host.isolation, host.kind) and h.id != host.id]

    def move_of(sandbox: Sandbox) -> dict[str, Any]:
        shape = sandbox.shape
        has_room = any(h.takes_work and h.cpus >= shape.cpus and h.memory_mib >= shape.memory_mib for h in alike)
        return {
            "id": sandbox.id,
            "project": sandbox.project,
            "outcome": "moved" if has_room and sandbox.state is not SandboxState.PAUSED else "suspended",
            "loses_processes": host.isolation is Isolation.CONTAINER,
        }

    living = [sandbox for sandbox in store.sandboxes.on_host(host_id) if not sandbox.end_reason]
    return {"sandboxes": list(map(move_of, living)), "tasks": len(store.tasks.placed_on(host_id))}


@routes.add("POST", "/hosts/<host_id>/drain", reply=HostSchema(), for_operators=True)
def drain_host(call: Call, host_id: str) -> Host:
    """Give a host no more work, and move its sandboxes away (operators only)"""
    return call.store.hosts.set_draining(host_id, True)


@routes.add("POST", "/hosts/<host_id>/resume", reply=HostSchema(), for_operators=True)
def resume_host(call: Call, host_id: str) -> Host:
    """End a host's drain or cordon, and give it work again (operators only)"""
    return call.store.hosts.set_draining(host_id, False)


@routes.add("DELETE", "/hosts/<host_id>", statuses=(204,), for_operators=True)
def remove_host(call: Call, host_id: str) -> None:
    """Give a silent host up (operators only)

    Its sandboxes end as `host_lost`, and its tasks run again elsewhere.
    """
    get_host(call, host_id)
    if not call.store.hosts.remove(host_id, "an operator gave its host up", if_silent_for_s=HOST_FRESH_S):
        raise RequestError("not_finished", f"host {host_id} still sends heartbeats; drain it, and stop its worker")
    call.farm.dispatcher.discard_queues(host_id)
