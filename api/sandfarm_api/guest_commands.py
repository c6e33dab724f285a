"""What can be done to a sandbox's commands without a websocket."""

import base64
import re
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from sandfarm_api.farm import Farm
from sandfarm_api.guests import guest_link
from sandfarm_core.errors import not_found
from sandfarm_core.guest_link import (
    Attached,
    DescribedCommand,
    Exit,
    Gap,
    GuestLink,
    Ok,
    RunningCommand,
    RunningCommands,
)
from sandfarm_core.records import new_id
from sandfarm_guest.protocol import STREAM_NAMES, Chunk
from sandfarm_scheduler.placement import Idempotency

INLINE_OUTPUT_BYTES = 512 << 10


def check_session_id(session_id: str) -> str:
    if not re.fullmatch(r"cmd[0-9a-f]{20}", session_id):
        raise not_found("command", session_id)
    return session_id


@dataclass(frozen=True)
class GuestCommands:
    farm: Farm
    project: str
    sandbox_id: str

    def start(
        self, options: dict[str, Any], stdin: bytes, idempotency: Idempotency | None = None, wait_s: float = 0
    ) -> dict[str, Any]:
        """Takes the fields of NewCommandSchema. Returns `session_id`, `pid`, and after a wait the output so far."""
        session_id = f"cmd{idempotency.key[:20]}" if idempotency else new_id("cmd")
        with self._link() as link:
            if options.get("terminal"):
                link.require_version(2, "terminals")
            started = link.ask(
                Attached,
                "start",
                id=session_id,
                fingerprint=idempotency.fingerprint if idempotency else "",
                env=options.get("env") or {},
                timeout_s=options.get("timeout"),
                stdin=base64.b64encode(stdin).decode(),
                attach=wait_s > 0,
                acknowledge=True,  # so that the agent holds what does not fit into this reply
                **{
                    name: options.get(name)
                    for name in ("command", "cwd", "user", "keep_stdin_open", "terminal", "detached")
                },
            )
            return {"session_id": session_id, "pid": started.pid} | (_collect(link, wait_s) if wait_s else {})

    def running(self) -> list[RunningCommand]:
        """Newest first."""
        with self._link() as link:
            return link.ask(RunningCommands, "list_commands").commands[::-1]

    def get(self, session_id: str) -> RunningCommand:
        with self._link() as link:
            return link.ask(DescribedCommand, "describe_command", id=check_session_id(session_id)).command

    def signal(self, session_id: str, number: int) -> None:
        self._order("signal_command", session_id, signal=number)

    def resize(self, session_id: str, cols: int, rows: int) -> None:
        self._order("resize_terminal", session_id, cols=cols, rows=rows)

    def write_stdin(self, session_id: str, data: bytes, *, close: bool = False) -> None:
        self._order("write_stdin", session_id, stdin=base64.b64encode(data).decode(), close=close)

    def _order(self, request: str, session_id: str, **fields: Any) -> None:
        with self._link() as link:
            link.ask(Ok, request, id=check_session_id(session_id), **fields)

    def _link(self) -> AbstractContextManager[GuestLink]:
        return guest_link(self.farm, self.farm.running_sandbox(self.project, self.sandbox_id))


def _collect(link: GuestLink, wait_s: float) -> dict[str, Any]:
    deadline = time.monotonic() + wait_s
    offsets = dict.fromkeys(STREAM_NAMES, 0)
    output = {channel: bytearray() for channel in STREAM_NAMES}
    reply: dict[str, Any] = {"result": None, "truncated": False}
    with suppress(OSError):  # The time is up, or a snapshot broke the link. The websocket goes on from here.
        while reply["result"] is None and sum(map(len, output.values())) < INLINE_OUTPUT_BYTES:
            event = link.command_event(offsets, deadline - time.monotonic())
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
