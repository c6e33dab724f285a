"""Reads and validates the parts of a request. Every refusal names the field."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import parse_qs

from flask import request
from marshmallow import Schema, ValidationError, fields
from werkzeug.exceptions import ClientDisconnected

from sandfarm_core.errors import RequestError, invalid
from sandfarm_core.placement.placement import Idempotency
from sandfarm_guest.protocol import MAX_CHUNK_BYTES

MAX_JSON_BYTES = 1 << 20
MAX_WAIT_S = 300
_MAX_PROBLEMS_SHOWN = 10

Parser = Callable[[str | bytes | bytearray], Any]


def body_blocks() -> Iterator[bytes]:
    """Yield the body as it arrives. One that breaks off is an error, never a shorter body."""
    received = 0
    try:
        while block := request.stream.read(MAX_CHUNK_BYTES):
            received += len(block)
            yield block
    except (OSError, ClientDisconnected):
        raise invalid("body", "the upload broke off") from None
    if received < (request.content_length or 0):
        raise invalid("body", "the upload broke off")


def load_body(schema: Schema, limit: int = MAX_JSON_BYTES, parse: Parser = json.loads) -> dict[str, Any]:
    too_large = RequestError("too_large", f"body: must be at most {limit} bytes")
    if (request.content_length or 0) > limit:
        raise too_large
    text = bytearray()
    for block in body_blocks():
        text += block
        if len(text) > limit:
            raise too_large
    return load_json(schema, text if text.strip() else b"{}", "body", parse)


def load_json(
    schema: Schema, text: str | bytes | bytearray, subject: str, parse: Parser = json.loads
) -> dict[str, Any]:
    try:
        document = parse(text)
    except RecursionError:
        raise invalid(subject, "is nested too deeply") from None
    except ValueError as error:
        raise invalid(subject, f"is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise invalid(subject, "must be a JSON object")
    return _load(schema, document)


def load_query(schema: Schema) -> dict[str, Any]:
    # Bytes that are not UTF-8 are kept, since a file's name may hold them.
    text = request.query_string.decode(errors="surrogateescape")
    given: dict[str, Any] = parse_qs(text, keep_blank_values=True, errors="surrogateescape")
    for name, values in given.items():
        if not isinstance(schema.fields.get(name), fields.List):
            if len(values) > 1:
                raise invalid(name, "may be given only once")
            given[name] = values[0]
    return _load(schema, given)


def _load(schema: Schema, document: dict[str, Any]) -> dict[str, Any]:
    try:
        loaded: dict[str, Any] = schema.load(document)
    except ValidationError as error:
        problems = dict(list(_flatten(error.messages))[:_MAX_PROBLEMS_SHOWN])
        message = " ".join(f"{name}: {texts[0]}" for name, texts in problems.items())
        raise RequestError("invalid_request", message, fields=problems) from None
    return loaded


def _flatten(messages: Any, path: str = "") -> Iterator[tuple[str, list[str]]]:
    if isinstance(messages, dict):
        for name, inner in messages.items():
            yield from _flatten(inner, f"{path}.{str(name)[:64]}".lstrip("."))
    else:
        yield path, messages


def preferred_wait_s() -> float:
    """The `wait` of a Prefer header (RFC 7240), or 0."""
    match = re.search(r"(?:^|,)\s*wait\b\s*=?\s*([^,;]*)", request.headers.get("Prefer", ""), re.IGNORECASE)
    if not match:
        return 0
    value = match[1].strip(' "') or str(MAX_WAIT_S)
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value):
        raise invalid("Prefer", "`wait` must be a number of seconds")
    return min(float(value), MAX_WAIT_S)


def may_wake() -> bool:
    return "no-wake" not in (each.strip() for each in request.headers.get("Prefer", "").lower().split(","))


def idempotency(body: dict[str, Any]) -> Idempotency | None:
    key = request.headers.get("Idempotency-Key")
    if key is None:
        return None
    if not 0 < len(key) <= 255:
        raise invalid("Idempotency-Key", "must have 1 to 255 characters")
    described = json.dumps([request.path, body], sort_keys=True, default=repr)
    return Idempotency(_digest(key), _digest(described))


def last_event_id() -> int | None:
    text = request.headers.get("Last-Event-ID")
    if text and not re.fullmatch(r"[0-9]{1,15}", text):
        raise invalid("Last-Event-ID", "must be the id of an event")
    return int(text) if text else None


def bearer_token() -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
