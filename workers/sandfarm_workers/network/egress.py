"""Connects this host's machines to the egress proxy."""

from sandfarm_core.settings import Settings
from sandfarm_core.store import Store
from sandfarm_workers.agent import AgentCaller
from sandfarm_workers.machines import HostFolder, Machine


class Egress:
    def __init__(self, settings: Settings, host: HostFolder, store: Store, agent: AgentCaller) -> None:
        self._settings = settings

    def start(self, adopted: list[Machine]) -> None:
        """Called once Redis is reachable, with the claimed machines that an earlier worker left."""

    def open(self, machine: Machine) -> dict[str, object]:
        """Put a machine's tenant's policy in force. Returns fields for the agent's `claim`."""
        return {}

    def close(self, machine: Machine) -> None:
        """Let go of a machine that is about to be destroyed. May be repeated."""

    def look_after(self) -> None:
        """Called every second."""

    def stop(self) -> None:
        """The worker is ending. Its machines live on."""
