"""A sandbox's network policy."""

from sandfarm import network_calls
from sandfarm.network_calls import NetworkEntry, NetworkPolicy
from sandfarm.transport import Transport


class Network:
    def __init__(self, transport: Transport, sandbox_id: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id

    def get(self) -> NetworkPolicy:
        return self._transport.send(network_calls.get_policy(self._sandbox_id))

    def set(self, policy: NetworkPolicy) -> NetworkPolicy:
        """Replace the policy. When this returns it is in force, and the connections that it forbids are closed."""
        return self._transport.send(network_calls.set_policy(self._sandbox_id, policy))

    def log(self) -> list[NetworkEntry]:
        """What was allowed and refused, newest first."""
        return list(self._transport.pages(network_calls.read_log(self._sandbox_id)))
