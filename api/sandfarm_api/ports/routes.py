"""A sandbox's ports: which listen, which are public, and tokens for the others. `sandfarm_api.ports` serves them."""

from typing import Annotated, Any

from marshmallow import Schema, fields, validate
from msgspec import Meta, Struct

from sandfarm_api.http import inputs
from sandfarm_api.http.endpoints import Call, Routes
from sandfarm_api.http.fields import Timestamp
from sandfarm_api.http.schemas import page_of
from sandfarm_api.ports.addresses import PORT_HEADER, SANDBOX_HEADER, port_number, port_url
from sandfarm_api.ports.admission import TOKEN_HEADER, TOKEN_PARAMETER
from sandfarm_api.sandboxes.e2b_options import has_public_traffic
from sandfarm_api.sandboxes.lifecycle import live_sandbox, running_sandbox
from sandfarm_api.sandboxes.links import guest_link
from sandfarm_core.errors import invalid
from sandfarm_core.records import Sandbox
from sandfarm_core.sandboxes.ports import PublicPorts, public_ports
from sandfarm_core.settings import DAY_S

routes = Routes("ports")


class _Listening(Struct, tag="ok"):
    ports: Annotated[list[Annotated[int, Meta(ge=1, le=65535)]], Meta(max_length=65535)]


class PortSettingSchema(Schema):
    port = fields.Integer()
    public = fields.Boolean()
    url = fields.String(allow_none=True, metadata={"description": "Null unless the farm has a port domain."})


class PortSchema(PortSettingSchema):
    listening = fields.Boolean()


class NewPortTokenSchema(Schema):
    lifetime = fields.Float(load_default=3600, validate=validate.Range(1, DAY_S), metadata={"description": "Seconds."})


class PortTokenSchema(PortSettingSchema):
    token = fields.String(metadata={"description": "Opens this one port."})
    expires_at = Timestamp()
    link = fields.String(allow_none=True, metadata={"description": "`url` with the token, for a browser."})
    headers = fields.Dict(
        fields.String(), fields.String(), metadata={"description": "With these, the API's own URL leads to the port."}
    )


def _describe(call: Call, sandbox: Sandbox, port: int) -> dict[str, Any]:
    return {
        "port": port,
        "public": port in public_ports(sandbox) or has_public_traffic(sandbox, port),
        "url": port_url(call.farm.settings, sandbox.id, port),
    }


def _set_public(call: Call, sandbox_id: str, port: str, is_public: bool) -> dict[str, Any]:
    sandbox, number = live_sandbox(call.farm, call.project, sandbox_id), port_number(port)
    if not is_public and has_public_traffic(sandbox, number):
        raise invalid("port", "stays public, since the sandbox was made with E2B's `allow_public_traffic=True`")
    changed = PublicPorts(call.store.database).set(call.project, sandbox.id, number, is_public=is_public)
    return _describe(call, changed, number)


@routes.add("GET", "/sandboxes/<sandbox_id>/ports", reply=page_of(PortSchema))
def list_ports(call: Call, sandbox_id: str) -> dict[str, Any]:
    """List the TCP ports that are listening or public, by number"""
    sandbox = running_sandbox(call.farm, call.project, sandbox_id, may_wake=inputs.may_wake())
    with guest_link(call.farm, sandbox) as link:
        listening = set(link.ask(_Listening, "list_ports").ports[:1000])
    ports = sorted(listening | public_ports(sandbox))
    return {"data": [_describe(call, sandbox, port) | {"listening": port in listening} for port in ports]}


@routes.add("PUT", "/sandboxes/<sandbox_id>/ports/<port>/public", reply=PortSettingSchema())
def publish_port(call: Call, sandbox_id: str, port: str) -> dict[str, Any]:
    """Let anyone send HTTP to a port"""
    return _set_public(call, sandbox_id, port, True)


@routes.add("DELETE", "/sandboxes/<sandbox_id>/ports/<port>/public", reply=PortSettingSchema())
def unpublish_port(call: Call, sandbox_id: str, port: str) -> dict[str, Any]:
    """Make a port private again"""
    return _set_public(call, sandbox_id, port, False)


@routes.add(
    "POST",
    "/sandboxes/<sandbox_id>/ports/<port>/token",
    body=NewPortTokenSchema(),
    reply=PortTokenSchema(),
    statuses=(201,),
)
def create_port_token(call: Call, sandbox_id: str, port: str) -> dict[str, Any]:
    """Get a token for one port, and a link that opens it in a browser"""
    sandbox, number = live_sandbox(call.farm, call.project, sandbox_id), port_number(port)
    token, grant = call.farm.signer.port_token(call.key, sandbox.id, number, call.body["lifetime"])
    described = _describe(call, sandbox, number)
    return described | {
        "token": token,
        "expires_at": grant.expires_at * 1000,
        "link": described["url"] and f"{described['url']}/?{TOKEN_PARAMETER}={token}",
        "headers": {SANDBOX_HEADER: sandbox.id, PORT_HEADER: str(number), TOKEN_HEADER: token},
    }
