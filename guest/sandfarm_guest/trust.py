"""Makes the sandbox's programs trust the farm's certificate authority."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandfarm_guest.protocol import Message


def install_trust(request: Message) -> dict[str, str]:
    """Returns variables for every command. The sandbox's own take precedence."""
    return {}
