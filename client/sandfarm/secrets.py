"""A project's secrets, which the egress proxy adds to requests."""

from typing import Unpack

from sandfarm import network_calls
from sandfarm.network_calls import Secret, SecretOptions
from sandfarm.transport import Transport


class Secrets:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def set(self, name: str, value: str, *, host: str, **options: Unpack[SecretOptions]) -> Secret:
        """Store a secret or replace it. A sandbox uses it if its network policy names it."""
        return self._transport.send(network_calls.set_secret(name, value, host, options))

    def rotate(self, name: str, value: str) -> Secret:
        """Change only the value. When this returns, no further request gets the old one."""
        return self._transport.send(network_calls.rotate_secret(name, value))

    def get(self, name: str) -> Secret:
        return self._transport.send(network_calls.get_secret(name))

    def delete(self, name: str) -> None:
        self._transport.send(network_calls.delete_secret(name))

    def list(self) -> list[Secret]:
        return list(self._transport.pages(network_calls.list_secrets()))
