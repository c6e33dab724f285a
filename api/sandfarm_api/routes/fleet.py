from typing import Any

from marshmallow import Schema, fields

from sandfarm_api.endpoints import Call, Routes
from sandfarm_api.fields import Timestamp
from sandfarm_api.schemas import page_of
from sandfarm_core.states import Isolation

routes = Routes()


class HostSchema(Schema):
    id = fields.String()
    isolation = fields.Enum(Isolation, by_value=True)
    seen_at = Timestamp()
    cpu_capacity = fields.Integer()
    reserved_cpus = fields.Integer()
    memory_capacity_mib = fields.Integer()
    reserved_memory_mib = fields.Integer()
    warm_machines = fields.Integer()


@routes.add("GET", "/hosts", reply=page_of(HostSchema), for_operators=True)
def list_hosts(call: Call) -> dict[str, Any]:
    """List the worker hosts (operators only)"""
    return {"data": call.farm.store.hosts.all()}
