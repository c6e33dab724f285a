import socket
from contextlib import suppress
from typing import Any

from flask import current_app
from marshmallow import Schema, ValidationError, fields, validate
from msgspec.structs import asdict
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from sandfarm_api.http.endpoints import Call, Routes
from sandfarm_api.http.fields import Timestamp, matching
from sandfarm_api.http.schemas import page_of
from sandfarm_api.network.policies import sealer_of
from sandfarm_api.operations.shown_events import SCHEMAS
from sandfarm_api.webhooks.receiver import generate_secret
from sandfarm_core.errors import RequestError, SetupError, invalid
from sandfarm_core.network.reach import Refused
from sandfarm_core.states import SandboxState
from sandfarm_core.webhooks.store import Webhook

routes = Routes("webhooks")

EVENT_TYPES = [
    f"{noun}.{state}"
    for noun in SCHEMAS
    for state in (SandboxState if noun == "sandbox" else ("queued", "running", "ended"))
]


def _check_url(text: str) -> None:
    with suppress(LocationParseError, UnicodeError):
        url = parse_url(text)
        if url.host and url.host.encode("idna") and url.auth is None and url.port != 0:
            return
    raise ValidationError("Must have a valid host and port, and no user or password.")


class NewWebhookSchema(Schema):
    url = fields.String(
        required=True, validate=[matching("https?://[!-~]{1,2000}", "an HTTPS URL in ASCII"), _check_url]
    )
    events = fields.List(
        fields.String(validate=validate.OneOf([*SCHEMAS, *EVENT_TYPES])),
        validate=validate.Length(max=100),
        load_default=list,
        metadata={"description": "Types, or nouns for all of theirs. By default all."},
    )


class WebhookSchema(Schema):
    id = fields.String()
    url = fields.String()
    events = fields.List(fields.String())
    created_at = Timestamp()
    waiting = fields.Integer(metadata={"description": "Events that its receiver has yet to take."})
    delivered = fields.Integer()
    dropped = fields.Integer(metadata={"description": "Those that were given up, as too old or too many."})
    is_failing = fields.Boolean(attribute="failures", metadata={"description": "Its last attempts all failed."})
    delivered_at = Timestamp(allow_none=True)
    failed_at = Timestamp(allow_none=True)
    last_error = fields.String(allow_none=True)


class IssuedWebhookSchema(WebhookSchema):
    secret = fields.String(metadata={"description": "Verifies the signatures. It is shown this once."})


def _described(call: Call, webhook: Webhook) -> dict[str, Any]:
    status = call.store.webhooks.status_of(webhook)
    return asdict(webhook) | asdict(status) | {"failures": status.failures > 0}


@routes.add("POST", "/webhooks", body=NewWebhookSchema(), reply=IssuedWebhookSchema(), statuses=(201,))
def create_webhook(call: Call) -> dict[str, Any]:
    """Have the project's events posted to a URL, from now on"""
    url, events, secret = call.body["url"], list(dict.fromkeys(call.body["events"])), generate_secret()
    try:
        with suppress(socket.gaierror):  # The name may come later. Each delivery checks it again.
            current_app.extensions["sandfarm.courier"].admit(call.project, parse_url(url))
    except Refused as error:
        raise invalid("url", str(error)) from None
    except SetupError as error:
        raise RequestError("unsupported", str(error)) from None
    webhook = call.store.webhooks.add(call.project, url, events, sealer_of(call.farm), secret)
    return _described(call, webhook) | {"secret": secret}


@routes.add("GET", "/webhooks", reply=page_of(WebhookSchema))
def list_webhooks(call: Call) -> dict[str, Any]:
    """List the webhooks, newest first"""
    return {"data": [_described(call, webhook) for webhook in call.store.webhooks.all(call.project)]}


@routes.add("GET", "/webhooks/<webhook_id>", reply=WebhookSchema())
def get_webhook(call: Call, webhook_id: str) -> dict[str, Any]:
    """Get a webhook, and how its deliveries go"""
    return _described(call, call.store.webhooks.get(call.project, webhook_id))


@routes.add("DELETE", "/webhooks/<webhook_id>", statuses=(204,))
def delete_webhook(call: Call, webhook_id: str) -> None:
    """Delete a webhook, and the events that wait for it"""
    call.store.webhooks.remove(call.project, webhook_id)
