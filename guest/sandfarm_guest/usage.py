"""What the sandbox uses, as seen from inside."""

from __future__ import annotations

from sandfarm_guest.errors import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandfarm_guest.machine import Machine
    from sandfarm_guest.protocol import Message


def measure_usage(machine: Machine) -> Message:
    raise Refusal("unsupported", "this agent measures nothing")
