"""A sandbox's network policy."""

from sandfarm import network_calls
from sandfarm.aio.transport import AsyncTransport
from sandfarm.network_calls import NetworkEntry, NetworkPolicy


class AsyncNetwork:
    def __init__(self, transport: AsyncTransport, sandbox_id: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id

    async def get(self) -> NetworkPolicy:
        return await self._transport.send(network_calls.get_policy(self._sandbox_id))

    async def set(self, policy: NetworkPolicy) -> NetworkPolicy:
        """Replace the policy. When this returns it is in force, and the connections that it forbids are closed."""
        return await self._transport.send(network_calls.set_policy(self._sandbox_id, policy))

    async def log(self) -> list[NetworkEntry]:
        """What was allowed and refused, newest first."""
        return [each async for each in self._transport.pages(network_calls.read_log(self._sandbox_id))]
