"""A project's secrets, which the egress proxy adds to requests."""

from typing import Unpack

from sandfarm import network_calls
from sandfarm.aio.transport import AsyncTransport
from sandfarm.network_calls import Secret, SecretOptions


class AsyncSecrets:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def set(self, name: str, value: str, *, host: str, **options: Unpack[SecretOptions]) -> Secret:
        """Store a secret or replace it. A sandbox uses it if its network policy names it."""
        return await self._transport.send(network_calls.set_secret(name, value, host, options))

    async def rotate(self, name: str, value: str) -> Secret:
        """Change only the value. When this returns, no further request gets the old one."""
        return await self._transport.send(network_calls.rotate_secret(name, value))

    async def get(self, name: str) -> Secret:
        return await self._transport.send(network_calls.get_secret(name))

    async def delete(self, name: str) -> None:
        await self._transport.send(network_calls.delete_secret(name))

    async def list(self) -> list[Secret]:
        return [each async for each in self._transport.pages(network_calls.list_secrets())]
