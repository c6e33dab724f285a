"""The OpenAPI document, made from the endpoints' own schemas."""

import inspect
import re
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from apispec import APISpec
from apispec.ext.marshmallow import MarshmallowPlugin
from marshmallow import Schema

from sandfarm_api.endpoints import Endpoint
from sandfarm_api.schemas import ErrorSchema

_HEADERS = {
    "Prefer": "`wait=N`: answer when the work ends, or after N seconds (300 at most).",
    "Idempotency-Key": "Repeating a request with the same key gives the first one's result.",
    "If-None-Match": "An earlier reply's `ETag`. The status is 304 while nothing has changed.",
    "Last-Event-ID": "Replay the events after this one.",
}


def openapi_document(endpoints: list[Endpoint]) -> dict[str, Any]:
    spec = APISpec("Sandfarm", version("sandfarm"), "3.1.0", [MarshmallowPlugin()], security=[{"apiKey": []}])
    spec.components.security_scheme("apiKey", {"type": "http", "scheme": "bearer"})
    for endpoint in endpoints:
        path = endpoint.path.replace("<", "{").replace(">", "}")
        spec.path(path, operations={endpoint.method.lower(): _operation(endpoint)})
    return spec.to_dict()


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(endpoint.view) or "").partition("\n\n")
    text = {"type": "string"}
    operation: dict[str, Any] = {
        "operationId": endpoint.view.__name__,
        "summary": summary,
        "description": description,
        "tags": [endpoint.view.__module__.rpartition(".")[2]],
        "parameters": [
            *({"in": "path", "name": name, "schema": text} for name in re.findall(r"<(\w+)>", endpoint.path)),
            *(
                {"in": "header", "name": name, "description": _HEADERS[name], "schema": text}
                for name in endpoint.headers
            ),
            {"in": "query", "schema": endpoint.query},
        ],
        "responses": {
            **{
                str(status): {
                    "description": HTTPStatus(status).phrase,
                    **_content(None if status in (204, 304) else endpoint.reply),
                }
                for status in endpoint.statuses
            },
            "default": {"description": "An error", **_content(ErrorSchema())},
        },
    }
    if endpoint.body:
        operation["requestBody"] = _content(endpoint.body)
    return operation


def _content(shape: Schema | str | None) -> dict[str, Any]:
    if shape is None:
        return {}
    return {"content": {shape: {}} if isinstance(shape, str) else {"application/json": {"schema": shape}}}
