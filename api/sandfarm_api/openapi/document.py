"""The OpenAPI document, made from the endpoints' own schemas."""

import inspect
import re
from collections.abc import Collection
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from apispec import APISpec
from marshmallow import Schema

from sandfarm_api.http.endpoints import BYTES, EVENTS, TAR, Endpoint
from sandfarm_api.http.schemas import ErrorSchema
from sandfarm_api.openapi.shapes import Shapes, register_shared
from sandfarm_core.errors import STATUS_BY_CODE

_ABOUT = """Runs untrusted code in sandboxes.

With `Prefer: no-wake`, a call for a sandbox's files, commands or list of ports is refused while the sandbox sleeps.

Replies may gain fields, so ignore those that you do not know. Not described here: the websockets of commands and of
port forwarding, traffic to a sandbox's ports, E2B's routes, `/healthz`, `/readyz` and `/metrics`."""
_TEXT = {"type": "string"}
_PATH_PARTS = {
    "port": {"type": "integer", "minimum": 1, "maximum": 65535},
    "sha256": {"type": "string", "pattern": "^[0-9a-f]{64}$"},
}
_HEADERS = {
    "Prefer": ("`wait=N`: answer when the work ends, or after N seconds (300 at most).", _TEXT),
    "Idempotency-Key": (
        "Repeating a request with the same key gives the first one's result.",
        {"type": "string", "minLength": 1, "maxLength": 255},
    ),
    "If-None-Match": ("An earlier reply's `ETag`. The status is 304 while nothing has changed.", _TEXT),
    "Last-Event-ID": ("Replay the events after this one.", {"type": "string", "pattern": "^[0-9]{0,15}$"}),
}
_REPLY_HEADERS: dict[str, dict[str, Any]] = {
    "X-Request-Id": {"description": "Names the request, also in the farm's logs.", "required": True},
    "WWW-Authenticate": {"required": True},
    "Retry-After": {"description": "Seconds, if the error is `retryable`.", "schema": {"type": "integer"}},
    "ETag": {"description": "For `If-None-Match`.", "required": True},
    "Content-Disposition": {"description": "The file's name, if it has one."},
    "Sandfarm-Attempt": {"description": "Whose output this is.", "required": True, "schema": {"type": "integer"}},
    "Sandfarm-File-Bytes": {"description": "The size of the archive's files.", "schema": {"type": "integer"}},
}


def openapi_document(endpoints: list[Endpoint]) -> dict[str, Any]:
    shapes = Shapes(requests=[schema for endpoint in endpoints if (schema := endpoint.json_body)])
    about: dict[str, Any] = {"info": {"description": _ABOUT}, "security": [{"apiKey": []}]}
    spec = APISpec("Sandfarm", version("sandfarm"), "3.1.0", [shapes], **about)
    spec.components.security_scheme("apiKey", {"type": "http", "scheme": "bearer"})
    spec.components.security_scheme("apiKeyAsPassword", {"type": "http", "scheme": "basic"})
    for name, header in _REPLY_HEADERS.items():
        spec.components.header(name, {"schema": _TEXT, **header})
    for status in sorted({status for endpoint in endpoints for status in _error_statuses(endpoint)}):
        spec.components.response(f"Error{status}", _error(status))
    register_shared(spec)
    for endpoint in endpoints:
        path = endpoint.path.replace("<", "{").replace(">", "}")
        spec.path(path, operations={endpoint.method.lower(): _operation(endpoint)})
    return spec.to_dict()


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(endpoint.view) or "").partition("\n\n")
    operation: dict[str, Any] = {
        "operationId": endpoint.view.__name__,
        "summary": summary,
        "description": description,
        "tags": [endpoint.tag],
        "parameters": [
            *(
                {"in": "path", "name": name, "schema": _PATH_PARTS.get(name, {**_TEXT, "minLength": 1})}
                for name in re.findall(r"<(\w+)>", endpoint.path)
            ),
            *(
                {"in": "header", "name": name, "description": _HEADERS[name][0], "schema": _HEADERS[name][1]}
                for name in endpoint.headers
            ),
            {"in": "query", "schema": endpoint.query},
        ],
        "responses": {
            **{str(status): _success(endpoint, status) for status in endpoint.statuses},
            **{str(status): f"Error{status}" for status in _error_statuses(endpoint)},
        },
    }
    if endpoint.body:
        may_be_empty = isinstance(endpoint.body, Schema) and not endpoint.body.validate({})
        content = _content(endpoint.json_body) | _content(endpoint.body)
        operation["requestBody"] = {"required": not may_be_empty, "content": content}
    if endpoint.is_for_trainers:
        operation["security"] = [{"apiKey": []}, {"apiKeyAsPassword": []}]
    return operation


def _success(endpoint: Endpoint, status: int) -> dict[str, Any]:
    applies = {
        "ETag": "If-None-Match" in endpoint.headers,
        "Content-Disposition": endpoint.reply in (BYTES, TAR),
        "Sandfarm-File-Bytes": endpoint.reply == TAR,
    }
    headers = _headers([*endpoint.reply_headers, *filter(applies.get, applies)])
    response: dict[str, Any] = {"description": HTTPStatus(status).phrase, "headers": headers}
    if endpoint.reply and status not in (204, 304):
        response["content"] = _content(endpoint.reply)
        response["content"] |= {media_type: {} for media_type in endpoint.other_replies}
    return response


def _error_statuses(endpoint: Endpoint) -> list[int]:
    """Each is named, since a `default` would allow any status."""
    is_for_one, changes = "<" in endpoint.path, endpoint.method != "GET"
    is_for_sandbox = "<sandbox_id>" in endpoint.path
    applies = {
        **dict.fromkeys((400, 401, 403, 414, 431, 500, 503), True),
        **dict.fromkeys((404, 409), is_for_one or changes or endpoint.for_operators),
        410: is_for_sandbox,
        413: bool(endpoint.body) or is_for_sandbox,
        422: changes or is_for_sandbox,  # Using a sandbox may wake it.
        429: endpoint.is_rate_limited,
        504: endpoint.is_for_trainers,
        507: is_for_sandbox,
    }
    return sorted(filter(applies.get, applies))


def _error(status: int) -> dict[str, Any]:
    codes = [code for code, its_status in STATUS_BY_CODE.items() if its_status == status] or ["too_large"]
    return {
        "description": f"{HTTPStatus(status).phrase}. The `code` is {' or '.join(f'`{code}`' for code in codes)}.",
        "headers": _headers(["WWW-Authenticate" if status == 401 else "Retry-After"]),
        "content": _content(ErrorSchema()),
    }


def _headers(names: Collection[str]) -> dict[str, str]:
    return {name: name for name in ("X-Request-Id", *names)}


def _content(shape: Schema | str | None) -> dict[str, Any]:
    if isinstance(shape, str):
        return {shape: {"schema": "Event" if shape == EVENTS else {"type": "string", "format": "binary"}}}
    return {"application/json": {"schema": shape}} if shape else {}
