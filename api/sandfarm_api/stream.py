"""A command's websocket: relays between the client and the guest agent. `docs/api.md` has the messages."""

import json
import socket
import struct
import threading
import time
from collections.abc import Sized
from contextlib import suppress
from typing import Any

import msgspec
from flask import Blueprint, Flask, g, request
from flask_sock import Sock
from marshmallow import Schema, fields, validate
from simple_websocket import ConnectionClosed, Server

from sandfarm_api import inputs
from sandfarm_api.failures import as_request_error, describe
from sandfarm_api.farm import Farm, current_farm
from sandfarm_api.fields import count
from sandfarm_api.guests import guest_link
from sandfarm_core.errors import RequestError, invalid
from sandfarm_core.guest_link import Attached, Exit, GuestLink
from sandfarm_core.records import Sandbox
from sandfarm_guest.protocol import MAX_CHUNK_BYTES, STDIN, STREAM_NAMES, Chunk

SUBPROTOCOL = "sandfarm.v1"
_TOKEN_PREFIX = "sandfarm.token."  # Browsers cannot set a header, but can offer a subprotocol.
_CHUNK_HEADER = struct.Struct(">BQ")
_MAX_BACKLOG = 4
_LINGER_S = 60


def _offset() -> fields.Integer:
    return count(0, 1 << 53, load_default=0)


class AttachQuery(Schema):
    stdout_offset = _offset()
    stderr_offset = _offset()
    acknowledge = fields.Boolean(load_default=False)


class ClientMessage(Schema):
    type = fields.String(required=True, validate=validate.OneOf(["ack", "signal", "close_stdin"]))
    stdout = _offset()
    stderr = _offset()
    signal = count(1, 64, load_default=15)


_ATTACH_QUERY, _CLIENT_MESSAGE = AttachQuery(), ClientMessage()


class _PacedSocket:
    """Gives simple-websocket what it lacks: back-pressure on what it receives, and a lock on what it sends."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._sending = threading.Lock()
        self.backlog: Sized = ()

    def recv(self, size: int) -> bytes:
        time.sleep(0)  # so that a client that never pauses cannot starve the others
        while len(self.backlog) > _MAX_BACKLOG:
            time.sleep(0.005)
        return self._peer.recv(size)

    def sendall(self, data: bytes) -> None:
        with self._sending:
            self._peer.sendall(data)

    def close(self) -> None:
        with suppress(OSError):  # gunicorn closes it
            self._peer.shutdown(socket.SHUT_RDWR)


def register(app: Flask) -> None:
    app.config["SOCK_SERVER_OPTIONS"] = {
        "subprotocols": [SUBPROTOCOL],
        "max_message_size": _CHUNK_HEADER.size + MAX_CHUNK_BYTES,
        "receive_bytes": MAX_CHUNK_BYTES,
    }
    blueprint = Blueprint("stream", __name__)
    blueprint.before_request(_admit)
    Sock().route("/v1/sandboxes/<sandbox_id>/commands/<session_id>/stream", bp=blueprint)(stream_command)
    app.register_blueprint(blueprint)


def _admit() -> None:
    """Runs before the upgrade, while a refusal can still be an HTTP status."""
    offered = [name.strip() for name in request.headers.get("Sec-WebSocket-Protocol", "").split(",")]
    in_subprotocol = (name.removeprefix(_TOKEN_PREFIX) for name in offered if name.startswith(_TOKEN_PREFIX))
    token = inputs.bearer_token() or next(in_subprotocol, None)
    if not token:
        raise RequestError("unauthorized", "send the session's token as `Authorization: Bearer TOKEN`")
    farm, path = current_farm(), request.view_args or {}
    project = farm.signer.project_of_session(token, path["sandbox_id"], path["session_id"])
    g.position = inputs.load_query(_ATTACH_QUERY)
    g.sandbox = farm.running_sandbox(project, path["sandbox_id"])
    if "Sec-WebSocket-Key" not in request.headers or request.headers.get("Sec-WebSocket-Version") != "13":
        raise invalid("Sec-WebSocket-Key", "this is not a websocket handshake of version 13")
    request.environ["gunicorn.socket"] = _PacedSocket(request.environ["gunicorn.socket"])
    # Compression is slow, and would let a small frame unpack to a huge one.
    request.environ.pop("HTTP_SEC_WEBSOCKET_EXTENSIONS", None)


def stream_command(websocket: Server, sandbox_id: str, session_id: str) -> None:
    websocket.sock.backlog = websocket.input_buffer
    try:
        _Relay(current_farm(), g.sandbox, websocket).run(session_id, g.position)
    except ConnectionClosed:
        pass
    except Exception as error:
        with suppress(OSError, ConnectionClosed):
            websocket.send(json.dumps({"type": "error", **describe(as_request_error(error))}))
    websocket.sock.backlog = ()
    with suppress(OSError, ConnectionClosed):
        websocket.close()
    # Closing the socket while the client still sends would reset it, and lose what it has yet to read.
    deadline = time.monotonic() + _LINGER_S
    while websocket.thread.is_alive() and time.monotonic() < deadline:
        websocket.input_buffer.clear()
        websocket.thread.join(0.05)
    websocket.sock.close()


class _Relay:
    def __init__(self, farm: Farm, sandbox: Sandbox, websocket: Server) -> None:
        self._farm = farm
        self._sandbox = sandbox
        self._websocket = websocket
        self._sending_to_agent = threading.Lock()
        self._client_failure: Exception | None = None

    def run(self, session_id: str, position: dict[str, Any]) -> None:
        with guest_link(self._farm, self._sandbox) as link:
            attached = link.ask(Attached, "attach", id=session_id, **position)
            self._send(json.dumps({"type": "attached", **msgspec.structs.asdict(attached)}))
            threading.Thread(target=self._pass_input, args=(link,), daemon=True).start()
            try:
                self._pass_output(link, {channel: position[f"{name}_offset"] for channel, name in STREAM_NAMES.items()})
            except OSError:
                if self._client_failure:
                    raise self._client_failure from None
                raise

    def _pass_output(self, link: GuestLink, offsets: dict[int, int]) -> None:
        while True:
            try:
                event = link.command_event(offsets, self._farm.settings.heartbeat_s)
            except TimeoutError:
                self._farm.running_sandbox(self._sandbox.project, self._sandbox.id)  # A dead host closes nothing.
                self._send('{"type":"heartbeat"}')
                continue
            if isinstance(event, Chunk):
                self._send(_CHUNK_HEADER.pack(event.channel, event.offset) + event.data)
            else:
                self._send(msgspec.json.encode(event).decode())
            if isinstance(event, Exit):
                with self._sending_to_agent:
                    return link.acknowledge(offsets)

    def _pass_input(self, link: GuestLink) -> None:
        try:
            while True:
                frame = _frame_for_agent(self._websocket.receive())
                with self._sending_to_agent:
                    link.send(frame, patient=True)
        except (ConnectionClosed, RequestError) as error:
            self._client_failure = error
            link.hang_up()
        except OSError:
            pass  # The other direction reports it.

    def _send(self, message: str | bytes) -> None:
        try:
            self._websocket.send(message)
        except OSError:  # the client's failure, not the guest's
            raise ConnectionClosed from None


def _frame_for_agent(message: str | bytes) -> Chunk | dict[str, Any]:
    if isinstance(message, str):
        return inputs.load_json(_CLIENT_MESSAGE, message, "message")
    if len(message) <= _CHUNK_HEADER.size or message[0] != STDIN:
        raise invalid("message", "a binary message is a zero byte, an 8-byte offset and some bytes for stdin")
    _, offset = _CHUNK_HEADER.unpack_from(message)
    return Chunk(STDIN, offset, bytes(message[_CHUNK_HEADER.size :]))
