from functools import partial
from typing import Any

from flask import request
from marshmallow import Schema, ValidationError, fields, validates_schema

from sandfarm_api.commands.guest import GuestCommands, check_session_id
from sandfarm_api.http import inputs
from sandfarm_api.http.endpoints import Call, Routes
from sandfarm_api.http.fields import (
    MAX_ARGUMENTS_BYTES,
    Base64,
    CommandLine,
    Timestamp,
    count,
    environment,
    flag,
    seconds,
    text,
    user_name,
)
from sandfarm_api.http.schemas import ResultSchema, page_of
from sandfarm_api.sandboxes.lifecycle import live_sandbox
from sandfarm_api.sandboxes.links import Guest
from sandfarm_core.guest.messages import RunningCommand
from sandfarm_core.tokens import SESSION_TOKEN_LIFE_S

routes = Routes("commands")

INLINE_STDIN_BYTES = 256 << 10


class TerminalSchema(Schema):
    cols = count(1, 10_000, required=True)
    rows = count(1, 10_000, required=True)


class _WithStdin(Schema):
    stdin = fields.String(metadata={"description": "Input, as text. More than 256 KiB goes over the websocket."})
    stdin_base64 = Base64(metadata={"description": "Input, as bytes."})

    @validates_schema
    def check_stdin(self, body: dict[str, Any], **_: Any) -> None:
        if "stdin" in body and "stdin_base64" in body:
            raise ValidationError("Must not be given together with stdin_base64.", "stdin")
        if len(_stdin(body)) > INLINE_STDIN_BYTES:
            raise ValidationError(f"Must be at most {INLINE_STDIN_BYTES} bytes; stream more.", "stdin")


class NewCommandSchema(_WithStdin):
    command = CommandLine(is_stored=False)
    env = environment()
    cwd = text(4096, allow_none=True, metadata={"description": "By default the user's home folder."})
    user = user_name()
    timeout = seconds("When its whole process tree is killed", allow_none=True)
    keep_stdin_open = flag("More input follows.")
    terminal = fields.Nested(
        TerminalSchema, allow_none=True, metadata={"description": "Run it on a terminal. All output is then stdout."}
    )
    detached = fields.Boolean(metadata={"description": "Do not hold it back for a reader that has yet to attach."})


class InputSchema(_WithStdin):
    close = flag("No more input follows.")


class SignalSchema(Schema):
    signal = count(1, 64, load_default=15)


class SessionSchema(Schema):
    session_id = fields.String()
    url = fields.String(metadata={"description": "The websocket."})
    token = fields.String(metadata={"description": "Opens this one session's websocket."})
    token_expires_in = fields.Integer(dump_default=SESSION_TOKEN_LIFE_S)


class CommandSchema(SessionSchema):
    """The fields after `pid` are there with `Prefer: wait`."""

    sometimes = (
        *("result", "stdout", "stderr", "stdout_base64", "stderr_base64"),
        *("stdout_offset", "stderr_offset", "truncated"),
    )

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
    terminal = fields.Boolean()
    started_at = Timestamp(allow_none=True)
    stdout_size = fields.Integer(allow_none=True, metadata={"description": "Attach here to skip earlier output."})
    stderr_size = fields.Integer(allow_none=True)
    exit_code = fields.Integer(allow_none=True, metadata={"description": "Null while it runs."})
    reason = fields.String(allow_none=True)


def _stdin(body: dict[str, Any]) -> bytes:
    try:
        return bytes(body.get("stdin_base64") or body.get("stdin", "").encode())
    except UnicodeEncodeError:
        raise ValidationError("Must be valid Unicode.", "stdin") from None


def _commands(call: Call, sandbox_id: str) -> GuestCommands:
    return GuestCommands(Guest(call.farm, call.project, sandbox_id, may_wake=inputs.may_wake()))


def _session(call: Call, sandbox_id: str, session_id: str) -> dict[str, Any]:
    scheme = "https" if request.headers.get("X-Forwarded-Proto") == "https" else request.scheme
    base = call.farm.settings.public_url.rstrip("/") or f"{scheme}://{request.host}{request.script_root}"
    return {
        "session_id": session_id,
        "url": f"ws{base.removeprefix('http')}/v1/sandboxes/{sandbox_id}/commands/{session_id}/stream",
        "token": call.farm.signer.session_token(call.key, sandbox_id, session_id),
    }


@routes.add(
    "POST",
    "/sandboxes/<sandbox_id>/commands",
    body=NewCommandSchema(),
    max_body_bytes=inputs.MAX_JSON_BYTES + MAX_ARGUMENTS_BYTES,
    reply=CommandSchema(),
    statuses=(201,),
    headers=("Prefer", "Idempotency-Key"),
)
def start_command(call: Call, sandbox_id: str) -> dict[str, Any]:
    """Start a command

    Its output waits for the websocket at `url`. With `Prefer: wait`, a short command's output comes inline.
    """
    commands = _commands(call, sandbox_id)
    idempotency, wait_s = inputs.idempotency(call.body), inputs.preferred_wait_s()
    return commands.start(call.body, _stdin(call.body), idempotency, wait_s, partial(_session, call, sandbox_id))


@routes.add("POST", "/sandboxes/<sandbox_id>/commands/<session_id>/token", reply=SessionSchema(), statuses=(201,))
def renew_session_token(call: Call, sandbox_id: str, session_id: str) -> dict[str, Any]:
    """Get a new token, to attach to a command again"""
    live_sandbox(call.farm, call.project, sandbox_id)  # A follower that reconnects must not wake it.
    return _session(call, sandbox_id, check_session_id(session_id))


@routes.add("GET", "/sandboxes/<sandbox_id>/processes", reply=page_of(ProcessSchema))
def list_processes(call: Call, sandbox_id: str) -> dict[str, Any]:
    """List the commands that are running, newest first"""
    return {"data": _commands(call, sandbox_id).running()}


@routes.add("GET", "/sandboxes/<sandbox_id>/commands/<session_id>", reply=ProcessSchema())
def get_command(call: Call, sandbox_id: str, session_id: str) -> RunningCommand:
    """Get a command, which may have ended"""
    return _commands(call, sandbox_id).describe(session_id).command


@routes.add("POST", "/sandboxes/<sandbox_id>/commands/<session_id>/signal", body=SignalSchema(), statuses=(204,))
def signal_command(call: Call, sandbox_id: str, session_id: str) -> None:
    """Signal a command's process group

    Signal 9 ends its whole process tree. A command that has ended ignores it.
    """
    _commands(call, sandbox_id).signal(session_id, call.body["signal"])


@routes.add("POST", "/sandboxes/<sandbox_id>/commands/<session_id>/input", body=InputSchema(), statuses=(204,))
def write_stdin(call: Call, sandbox_id: str, session_id: str) -> None:
    """Add to a command's input

    It is refused while more than 1 MiB waits for the command.
    """
    _commands(call, sandbox_id).write_stdin(session_id, _stdin(call.body), close=call.body["close"])


@routes.add("POST", "/sandboxes/<sandbox_id>/commands/<session_id>/resize", body=TerminalSchema(), statuses=(204,))
def resize_terminal(call: Call, sandbox_id: str, session_id: str) -> None:
    """Resize a command's terminal"""
    _commands(call, sandbox_id).resize(session_id, call.body["cols"], call.body["rows"])
