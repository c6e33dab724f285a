from typing import Any, get_args

from marshmallow import Schema, fields, validate
from msgspec.structs import asdict

from sandfarm_api.endpoints import Call, Routes
from sandfarm_api.fields import Timestamp, matching
from sandfarm_api.schemas import page_of
from sandfarm_core.errors import invalid
from sandfarm_core.records import Role
from sandfarm_core.store.catalog import generate_api_key

routes = Routes()


class NewKeySchema(Schema):
    project = fields.String(
        required=True, validate=matching("[a-z0-9][a-z0-9-]{0,62}", "up to 63 lowercase letters, digits or hyphens")
    )
    role = fields.String(load_default="member", validate=validate.OneOf(get_args(Role)))


class KeySchema(Schema):
    id = fields.String()
    project = fields.String()
    role = fields.String()
    created_at = Timestamp()


class IssuedKeySchema(KeySchema):
    key = fields.String(metadata={"description": "Shown this once: the farm keeps only its hash."})


@routes.add("POST", "/keys", body=NewKeySchema(), reply=IssuedKeySchema(), statuses=(201,), for_operators=True)
def create_key(call: Call) -> dict[str, Any]:
    """Make an API key (operators only)

    A project exists as soon as a key names it.
    """
    secret = generate_api_key()
    return {**asdict(call.farm.store.api_keys.add(secret, **call.body)), "key": secret}


@routes.add("GET", "/keys", reply=page_of(KeySchema), for_operators=True)
def list_keys(call: Call) -> dict[str, Any]:
    """List the API keys (operators only)"""
    return {"data": call.farm.store.api_keys.all()}


@routes.add("DELETE", "/keys/<key_id>", statuses=(204,), for_operators=True)
def delete_key(call: Call, key_id: str) -> None:
    """Revoke an API key (operators only)"""
    if key_id == call.key.id:
        raise invalid("key_id", "a key cannot revoke itself, which could lock every operator out")
    call.farm.store.api_keys.remove(key_id)
