"""Relays a command's stream between a websocket and the guest agent. `docs/reference/http.md` has the messages.

The websocket outlasts the connection to the agent, which a snapshot or a suspension ends.
"""

import json
import struct
import threading
from contextlib import suppress
from typing import Any

import msgspec
from marshmallow import Schema, fields, validate
from redis import RedisError
from simple_websocket import ConnectionClosed, Server

from sandfarm_api.commands.guest import refuse_if_rolled_back
from sandfarm_api.farm import Farm
from sandfarm_api.http import inputs
from sandfarm_api.http.fields import count
from sandfarm_api.sandboxes.lifecycle import live_sandbox, running_sandbox
from sandfarm_api.sandboxes.links import guest_link
from sandfarm_api.server.notifications import changes_of
from sandfarm_api.server.open_links import is_same_agent
from sandfarm_core.errors import RequestError, invalid
from sandfarm_core.guest.link import GuestLink
from sandfarm_core.guest.messages import Attached, Exit
from sandfarm_core.records import Sandbox
from sandfarm_guest.protocol import STDIN, STREAM_NAMES, Chunk

CHUNK_HEADER = struct.Struct(">BQ")


def offset_field() -> fields.Integer:
    return count(0, 1 << 53, load_default=0)


class ClientMessage(Schema):
    type = fields.String(required=True, validate=validate.OneOf(["ack", "signal", "close_stdin", "resize", "wake"]))
    stdout = offset_field()
    stderr = offset_field()
    signal = count(1, 64, load_default=15)
    cols = count(1, 10000, load_default=80)
    rows = count(1, 10000, load_default=24)
    wake = fields.Boolean(load_default=True)


_CLIENT_MESSAGE = ClientMessage()


class _Stdin:
    """After a new `attached`, the client sends its input again. What it had sent before may still be arriving."""

    def __init__(self) -> None:
        self.delivered = 0
        self.is_complete = False
        self._seen = 0

    def admit(self, chunk: Chunk) -> bool:
        is_stale = self.delivered < chunk.offset <= self._seen
        self._seen = max(self._seen, chunk.offset + len(chunk.data))
        if not is_stale:
            self.delivered = max(self.delivered, chunk.offset + len(chunk.data))
        return not is_stale

    @property
    def may_close(self) -> bool:
        return self.is_complete and self.delivered >= self._seen


class Relay:
    def __init__(self, farm: Farm, sandbox: Sandbox, websocket: Server) -> None:
        self._farm = farm
        self._sandbox = sandbox  # as of the latest connection to its agent
        self._websocket = websocket
        self._link: GuestLink | None = None
        self._to_agent = threading.Condition()
        self._stdin = _Stdin()
        self._client_failure: Exception | None = None
        self._is_over = False

    def run(self, session_id: str, position: dict[str, Any]) -> None:
        offsets = {channel: position[f"{name}_offset"] for channel, name in STREAM_NAMES.items()}
        with self._farm.notifications.watch(changes_of(self._sandbox.id)) as self._changed:
            threading.Thread(target=self._pass_input, daemon=True).start()
            try:
                while not self._follow_one_link(session_id, position, offsets):
                    position = position | {f"{name}_offset": offsets[channel] for channel, name in STREAM_NAMES.items()}
            finally:
                with self._to_agent:
                    self._is_over = True
                    self._to_agent.notify_all()

    def _follow_one_link(self, session_id: str, position: dict[str, Any], offsets: dict[int, int]) -> bool:
        """Returns whether the command has ended, rather than an operation on its sandbox come between."""
        sandbox = self._await_agent()
        try:
            with guest_link(self._farm, sandbox) as link:
                try:
                    self._attach(link, sandbox, link.ask(Attached, "attach", id=session_id, **position))
                    self._pass_output(link, offsets)
                finally:
                    self._link = None
                    link.hang_up()  # A send that waits for room holds the lock.
        except RequestError as error:
            if self._client_failure:
                raise self._client_failure from None
            now = self._reread()
            if error.code != "unavailable" or (now.takes_calls and is_same_agent(sandbox, now)):
                raise
            return False
        return True

    def _await_agent(self) -> Sandbox:
        """Following a command does not wake its sandbox."""
        has_told = False
        while True:
            self._changed.clear()
            if self._client_failure:
                raise self._client_failure
            sandbox = self._reread()
            if sandbox.takes_calls:
                refuse_if_rolled_back(self._farm, self._sandbox, sandbox)
                return sandbox
            if sandbox.saved and not sandbox.saved.memory:
                raise RequestError("not_found", "the command ended when its sandbox was suspended without its memory")
            if not has_told:
                has_told = True
                self._send('{"type":"asleep"}')
            if not self._changed.wait(self._farm.settings.heartbeat_s):
                self._send('{"type":"heartbeat"}')

    def _attach(self, link: GuestLink, sandbox: Sandbox, attached: Attached) -> None:
        with self._to_agent:
            self._link, self._sandbox, self._stdin.delivered = link, sandbox, attached.stdin_offset
            self._close_stdin_if_due(link)
            self._to_agent.notify_all()
        self._send(json.dumps({"type": "attached", **msgspec.structs.asdict(attached)}))

    def _pass_output(self, link: GuestLink, offsets: dict[int, int]) -> None:
        while not self._client_failure:
            try:
                event = link.command_event(offsets, self._farm.settings.heartbeat_s)
            except TimeoutError:
                self._reread()  # A dead host closes nothing.
                self._send('{"type":"heartbeat"}')
                continue
            if isinstance(event, Chunk):
                self._send(CHUNK_HEADER.pack(event.channel, event.offset) + event.data)
            else:
                self._send(msgspec.json.encode(event).decode())
            if isinstance(event, Exit):
                with self._to_agent:
                    return link.acknowledge(offsets)
        raise self._client_failure

    def _pass_input(self) -> None:
        try:
            while not self._is_over:
                frame = _frame_for_agent(self._websocket.receive())
                is_ack = not isinstance(frame, Chunk) and frame["type"] == "ack"
                may_wake = isinstance(frame, Chunk) or frame.pop("wake") or frame["type"] not in ("signal", "resize")
                running = None if is_ack else self._running(may_wake)
                with suppress(OSError):  # The other direction reports it.
                    self._forward(frame, running or self._sandbox, wait=running is not None)
        except (ConnectionClosed, RequestError) as error:
            self._client_failure = error
            self._changed.set()
            if link := self._link:
                link.hang_up()

    def _running(self, may_wake: bool) -> Sandbox | None:
        """None for a sandbox that is left asleep."""
        try:
            return running_sandbox(self._farm, self._sandbox.project, self._sandbox.id, may_wake=may_wake)
        except RequestError as refusal:
            if may_wake or refusal.code != "sandbox_not_ready":
                raise
            return None
        except RedisError:  # A stream that is open does not need Redis.
            return self._sandbox

    def _forward(self, frame: Chunk | dict[str, Any], sandbox: Sandbox, *, wait: bool) -> None:
        def has_current_link() -> bool:
            is_stale = self._sandbox.seq < sandbox.seq and not is_same_agent(self._sandbox, sandbox)
            return self._link is not None and not is_stale

        with self._to_agent:
            self._to_agent.wait_for(lambda: has_current_link() or self._is_over or not wait)
            if (link := self._link) is None:
                return
            if isinstance(frame, Chunk):
                if self._stdin.admit(frame):
                    link.send(frame, patient=True)
                    self._close_stdin_if_due(link)
            elif frame["type"] == "close_stdin":
                self._stdin.is_complete = True
                self._close_stdin_if_due(link)
            elif frame["type"] != "wake":
                link.send(frame, patient=True)

    def _close_stdin_if_due(self, link: GuestLink) -> None:
        if self._stdin.may_close:
            link.send({"type": "close_stdin"}, patient=True)

    def _reread(self) -> Sandbox:
        return live_sandbox(self._farm, self._sandbox.project, self._sandbox.id)

    def _send(self, message: str | bytes) -> None:
        try:
            self._websocket.send(message)
        except OSError:  # the client's failure, not the guest's
            raise ConnectionClosed from None


def _frame_for_agent(message: str | bytes) -> Chunk | dict[str, Any]:
    if isinstance(message, str):
        return inputs.load_json(_CLIENT_MESSAGE, message, "message")
    if len(message) <= CHUNK_HEADER.size or message[0] != STDIN:
        raise invalid("message", "a binary message is a zero byte, an 8-byte offset and some bytes for stdin")
    _, offset = CHUNK_HEADER.unpack_from(message)
    return Chunk(STDIN, offset, bytes(message[CHUNK_HEADER.size :]))
