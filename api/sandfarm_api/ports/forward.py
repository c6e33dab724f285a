"""Raw TCP to a port, over a websocket. `docs/reference/http.md#the-websocket-of-a-port` has the messages."""

import json
import socket
import threading
from contextlib import suppress
from typing import Any

from flask import Response, request
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key

from sandfarm_api.farm import current_farm
from sandfarm_api.http.failures import describe
from sandfarm_api.ports.addresses import Address, port_number
from sandfarm_api.ports.admission import admit_private, read_credentials
from sandfarm_api.ports.tunnel import Tunnel, client_gone, open_tunnel
from sandfarm_api.server.connections import Inflow, Upgraded, client_socket, switch_protocols
from sandfarm_core.errors import RequestError, invalid
from sandfarm_guest.protocol import MAX_CHUNK_BYTES

PATH = "/v1/sandboxes/<sandbox_id>/ports/<port>/tcp"
_MAX_MESSAGE_BYTES = 1 << 20


def forward_port(sandbox_id: str, port: str) -> Response:
    """It connects before it upgrades, so that a refusal or a closed port is an HTTP status."""
    farm, key = current_farm(), request.headers.get("Sec-WebSocket-Key")
    leave = admit_private(farm, Address(sandbox_id, port_number(port)), read_credentials(farm))
    if not key or request.headers.get("Sec-WebSocket-Version") != "13":
        raise invalid("Sec-WebSocket-Key", "this is not a websocket handshake of version 13")
    client = client_socket()
    relay = _Relay(client)
    try:
        with open_tunnel(farm, leave, client) as tunnel:
            relay.run(tunnel, key)
    except RequestError as error:
        if not relay.is_upgraded:
            raise
        relay.finish({"type": "error", **describe(error)})
    else:
        relay.finish({"type": "closed"})
    response = Upgraded()
    response.call_on_close(relay.inflow.settle)
    return response


class _Relay:
    """The websocket is driven without a reader of its own, so that each direction has TCP's back-pressure."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        self._websocket = Protocol(Side.SERVER, max_size=_MAX_MESSAGE_BYTES)
        self._sending = threading.Lock()
        self._client_has_ended = False
        self.inflow = Inflow(client)
        self.is_upgraded = False

    def run(self, tunnel: Tunnel, key: str) -> None:
        self.is_upgraded = True
        try:
            switch_protocols(self._client, [("Sec-WebSocket-Accept", accept_key(key))])
        except OSError:
            raise client_gone() from None
        tunnel.on_heartbeat = lambda: self._send({"type": "heartbeat"})
        self.inflow.start(lambda: self._pass_input(tunnel))
        while data := tunnel.receive():
            self._send(data)
        self._send({"type": "end"})
        tunnel.await_close()

    def finish(self, last: dict[str, Any]) -> None:
        with suppress(RequestError, OSError):
            self._send(last)
            if self._websocket.state is State.OPEN:
                self._websocket.send_close(CloseCode.NORMAL_CLOSURE)
                self._flush()

    def _send(self, message: bytes | dict[str, Any]) -> None:
        if self._websocket.state is not State.OPEN:
            raise client_gone()
        if isinstance(message, bytes):
            self._websocket.send_binary(message)
        else:
            self._websocket.send_text(json.dumps(message).encode())
        try:
            self._flush()
        except OSError:
            raise client_gone() from None

    def _flush(self) -> None:
        with self._sending:
            for data in self._websocket.data_to_send():
                if data:
                    self._client.sendall(data)
                else:
                    self._client.shutdown(socket.SHUT_WR)

    def _pass_input(self, tunnel: Tunnel) -> bool:
        reason = None
        with suppress(OSError):
            while self._is_readable and (data := self._client.recv(MAX_CHUNK_BYTES)):
                self._websocket.receive_data(data)
                for frame in self._websocket.events_received():
                    assert isinstance(frame, Frame)
                    try:
                        self._take(frame, tunnel)
                    except RequestError as error:
                        tunnel.abort(reason := reason or error)
            self._flush()
        tunnel.abort(reason or client_gone())
        return False

    @property
    def _is_readable(self) -> bool:
        return self._websocket.close_rcvd is None and self._websocket.parser_exc is None

    def _take(self, frame: Frame, tunnel: Tunnel) -> None:
        if frame.opcode is Opcode.PING:
            self._flush()
        elif frame.opcode in (Opcode.BINARY, Opcode.CONT, Opcode.TEXT) and self._client_has_ended:
            raise invalid("message", "nothing may follow `end`")
        elif frame.opcode in (Opcode.BINARY, Opcode.CONT):
            tunnel.send(bytes(frame.data))
        elif frame.opcode is Opcode.TEXT:
            if b"".join(bytes(frame.data).split()) != b'{"type":"end"}':
                raise invalid("message", 'the only text message is {"type": "end"}')
            self._client_has_ended = True
            tunnel.end()
