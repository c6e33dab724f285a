"""Joins a connection from the host to a port in the sandbox."""

from __future__ import annotations

from sandfarm_guest.errors import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandfarm_guest.connection import Connection
    from sandfarm_guest.loop import Loop
    from sandfarm_guest.protocol import Message


def open_tunnel(loop: Loop, connection: Connection, request: Message) -> None:
    raise Refusal("unsupported", "this agent has no tunnels")
