import base64
import re
import time
from typing import Any

from flask import request
from marshmallow import Schema, ValidationError, fields, validates_schema

from sandfarm_api import inputs
from sandfarm_api.endpoints import Call, Routes
from sandfarm_api.fields import Base64, CommandLine, environment, seconds, text, user_name
from sandfarm_api.guests import guest_link
from sandfarm_api.schemas import page_of
from sandfarm_core.errors import not_found
from sandfarm_core.guest_link import Attached, Exit, Gap, GuestLink, RunningCommands
from sandfarm_core.records import new_id
from sandfarm_core.tokens import SESSION_TOKEN_LIFE_S
from sandfarm_guest.protocol import STREAM_NAMES, Chunk

routes = Routes()

INLINE_STDIN_BYTES = 256 << 10
INLINE_OUTPUT_BYTES = 512 << 10


class NewCommandSchema(Schema):
    command = CommandLine()
    env = environment()
    cwd = text(4096, allow_none=True, metadata={"description": "By default the user's home folder."})
    user = user_name()
    timeout = seconds("When its whole process tree is killed", allow_none=True)
    stdin = fields.String(metadata={"description": "Input, as text. More than 256 KiB goes over the websocket."})
    stdin_base64 = Base64(metadata={"description": "Input, as bytes."})
    keep_stdin_open = fields.Boolean(
        load_default=False, metadata={"description": "More input follows on the websocket."}
    )

    @validates_schema
    def check_stdin(self, body: dict[str, Any], **_: Any) -> None:
        if "stdin" in body and "stdin_base64" in body:
            raise ValidationError("Must not be given together with stdin_base64.", "stdin")
        if len(_stdin(body)) > INLINE_STDIN_BYTES:
            raise ValidationError(f"Must be at most {INLINE_STDIN_BYTES} bytes; stream more.", "stdin")


class ResultSchema(Schema):
    exit_code = fields.Integer(metadata={"description": "128 plus the signal's number if a signal ended it."})
    signal = fields.Integer(allow_none=True)
    reason = fields.String(metadata={"enum": ["exited", "signaled", "timeout", "out_of_memory"]})
    duration_ms = fields.Integer()


class SessionSchema(Schema):
    session_id = fields.String()
    url = fields.String(metadata={"description": "The websocket."})
    token = fields.String(metadata={"description": "Opens this one session's websocket."})
    token_expires_in = fields.Integer(dump_default=SESSION_TOKEN_LIFE_S)


class CommandSchema(SessionSchema):
    """The fields after `pid` are there with `Prefer: wait`."""

    pid = fields.Integer()
    result = fields.Nested(ResultSchema, allow_none=True, metadata={"description": "Null if there is more to stream."})
    stdout = fields.String()
    stderr = fields.String()
    stdout_base64 = Base64()
    stderr_base64 = Base64()
    stdout_offset = fields.Integer(metadata={"description": "Where the stream goes on."})
    stderr_offset = fields.Integer()
    truncated = fields.Boolean(metadata={"description": "Whether earlier output is no longer kept."})


class ProcessSchema(Schema):
    session_id = fields.String(attribute="id")
    pid = fields.Integer()
    command = fields.String()
    user = fields.String()


def _stdin(body: dict[str, Any]) -> bytes:
    try:
        return bytes(body.get("stdin_base64") or body.get("stdin", "").encode())
    except UnicodeEncodeError:
        raise ValidationError("Must be valid Unicode.", "stdin") from None


def _session(call: Call, sandbox_id: str, session_id: str) -> dict[str, Any]:
    scheme = "https" if request.headers.get("X-Forwarded-Proto") == "https" else request.scheme
    base = call.farm.settings.public_url.rstrip("/") or f"{scheme}://{request.host}{request.script_root}"
    return {
        "session_id": session_id,
        "url": f"ws{base.removeprefix('http')}/v1/sandboxes/{sandbox_id}/commands/{session_id}/stream",
        "token": call.farm.signer.session_token(call.project, sandbox_id, session_id),
    }


@routes.add(
    "POST",
    "/sandboxes/<sandbox_id>/commands",
    body=NewCommandSchema(),
    reply=CommandSchema(),
    statuses=(201,),
    headers=("Prefer", "Idempotency-Key"),
)
def start_command(call: Call, sandbox_id: str) -> dict[str, Any]:
    """Start a command

    Its output waits for the websocket at `url`. With `Prefer: wait`, a short command's output comes inline.
    """
    body, wait_s, idempotency = call.body, inputs.preferred_wait_s(), inputs.idempotency(call.body)
    session_id = f"cmd{idempotency.key[:20]}" if idempotency else new_id("cmd")
    with guest_link(call.farm, call.farm.running_sandbox(call.project, sandbox_id)) as link:
        started = link.ask(
            Attached,
            "start",
            id=session_id,
            fingerprint=idempotency.fingerprint if idempotency else "",
            command=body["command"],
            env=body.get("env") or {},
            cwd=body.get("cwd"),
            user=body.get("user"),
            timeout_s=body.get("timeout"),
            stdin=base64.b64encode(_stdin(body)).decode(),
            keep_stdin_open=body["keep_stdin_open"],
            attach=wait_s > 0,
            acknowledge=True,  # so that the agent holds what does not fit into this reply
        )
        reply = {**_session(call, sandbox_id, session_id), "pid": started.pid}
        return reply | _collect(link, wait_s) if wait_s else reply


def _collect(link: GuestLink, wait_s: float) -> dict[str, Any]:
    deadline = time.monotonic() + wait_s
    offsets = dict.fromkeys(STREAM_NAMES, 0)
    output = {channel: bytearray() for channel in STREAM_NAMES}
    reply: dict[str, Any] = {"result": None, "truncated": False}
    while reply["result"] is None and sum(map(len, output.values())) < INLINE_OUTPUT_BYTES:
        try:
            event = link.command_event(offsets, deadline - time.monotonic())
        except TimeoutError:
            break
        if isinstance(event, Chunk):
            output[event.channel] += event.data
        elif isinstance(event, Gap):
            reply["truncated"] = True
        elif isinstance(event, Exit):
            reply["result"] = event
            link.acknowledge(offsets)
    for channel, name in STREAM_NAMES.items():
        data = output[channel]
        reply |= {name: data.decode(errors="replace"), f"{name}_base64": data, f"{name}_offset": offsets[channel]}
    return reply


@routes.add("POST", "/sandboxes/<sandbox_id>/commands/<session_id>/token", reply=SessionSchema(), statuses=(201,))
def renew_session_token(call: Call, sandbox_id: str, session_id: str) -> dict[str, Any]:
    """Get a new token, to attach to a command again"""
    call.farm.running_sandbox(call.project, sandbox_id)
    if not re.fullmatch(r"cmd[0-9a-f]{20}", session_id):
        raise not_found("command", session_id)
    return _session(call, sandbox_id, session_id)


@routes.add("GET", "/sandboxes/<sandbox_id>/processes", reply=page_of(ProcessSchema))
def list_processes(call: Call, sandbox_id: str) -> dict[str, Any]:
    """List the commands that are running, newest first"""
    with guest_link(call.farm, call.farm.running_sandbox(call.project, sandbox_id)) as link:
        return {"data": link.ask(RunningCommands, "list_commands").commands[::-1]}
