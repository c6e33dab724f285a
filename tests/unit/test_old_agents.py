"""A suspended sandbox keeps its agent. One that would ignore part of a request is not sent it."""

import socket
from types import SimpleNamespace

import pytest

from sandfarm_api import guest_commands, guest_files
from sandfarm_api.guest_commands import GuestCommands, Lookup
from sandfarm_api.guest_files import GuestFiles
from sandfarm_core.errors import RequestError
from sandfarm_core.guest_link import GuestLink
from sandfarm_guest.protocol import encode

FARM = SimpleNamespace(running_sandbox=lambda *_: None)


@pytest.mark.parametrize(
    "call",
    [
        lambda: GuestFiles(FARM, "p", "sb", is_privileged=True).write("a", [b"1"]),
        lambda: GuestFiles(FARM, "p", "sb", namespace="user.").stat("a"),
        lambda: GuestCommands(FARM, "p", "sb").signal(Lookup(pid=7), 9),
    ],
)
def test_an_agent_of_version_2_is_refused_what_it_cannot_do(monkeypatch, call):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(encode({"type": "hello", "version": 2}))
        for module in (guest_commands, guest_files):
            monkeypatch.setattr(module, "guest_link", lambda *_: GuestLink(ours, 5))

        with pytest.raises(RequestError, match=r"too old for .*; create a new sandbox"):
            call()

        assert theirs.recv(1) == b""
