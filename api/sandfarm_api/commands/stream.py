"""A command's websocket: the handshake, and its orderly end. `relay.py` has what passes in between."""

import json
import socket
import threading
import time
from collections.abc import Sized
from contextlib import suppress

from flask import Blueprint, Flask, g, request
from flask_sock import Sock
from marshmallow import Schema, fields
from simple_websocket import ConnectionClosed, Server

from sandfarm_api.commands.relay import CHUNK_HEADER, Relay, offset_field
from sandfarm_api.farm import current_farm
from sandfarm_api.http import inputs
from sandfarm_api.http.failures import as_request_error, describe
from sandfarm_api.http.fields import text
from sandfarm_api.http.revocation import admit_token_of
from sandfarm_api.sandboxes.lifecycle import live_sandbox
from sandfarm_core.errors import RequestError, invalid
from sandfarm_guest.protocol import MAX_CHUNK_BYTES

SUBPROTOCOL = "sandfarm.v1"
_TOKEN_PREFIX = "sandfarm.token."  # Browsers cannot set a header, but can offer a subprotocol.
_MAX_BACKLOG = 4
_LINGER_S = 60


class AttachQuery(Schema):
    stdout_offset = offset_field()
    stderr_offset = offset_field()
    acknowledge = fields.Boolean(load_default=False)
    passive = fields.Boolean(load_default=False)
    writer = text(64, min_length=0, load_default="")


_ATTACH_QUERY = AttachQuery()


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
        "max_message_size": CHUNK_HEADER.size + MAX_CHUNK_BYTES,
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
    grant = farm.signer.session_grant(token, path["sandbox_id"], path["session_id"])
    if grant.key_id:
        admit_token_of(farm, grant.key_id)
    g.position = inputs.load_query(_ATTACH_QUERY)
    g.sandbox = live_sandbox(farm, grant.project, path["sandbox_id"])
    if "Sec-WebSocket-Key" not in request.headers or request.headers.get("Sec-WebSocket-Version") != "13":
        raise invalid("Sec-WebSocket-Key", "this is not a websocket handshake of version 13")
    request.environ["gunicorn.socket"] = _PacedSocket(request.environ["gunicorn.socket"])
    # Compression is slow, and would let a small frame unpack to a huge one.
    request.environ.pop("HTTP_SEC_WEBSOCKET_EXTENSIONS", None)


def stream_command(websocket: Server, sandbox_id: str, session_id: str) -> None:
    websocket.sock.backlog = websocket.input_buffer
    try:
        Relay(current_farm(), g.sandbox, websocket).run(session_id, g.position)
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
