"""The way from the API to a guest agent, through its host's gateway."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from sandfarm_api.farm import Farm
from sandfarm_core.errors import RequestError
from sandfarm_core.guest_link import GuestLink, read_line
from sandfarm_core.records import Sandbox, Task
from sandfarm_core.settings import split_address
from sandfarm_core.states import EndReason
from sandfarm_core.store.lifecycle import ended_error
from sandfarm_guest.protocol import ProtocolError

log = structlog.get_logger()

_CONNECT_S = 5
_ANSWER_S = 60
_CONNECT_ATTEMPTS = 3


@contextmanager
def guest_link(farm: Farm, sandbox: Sandbox) -> Iterator[GuestLink]:
    """Open a link for one request. Whatever goes wrong with it leaves this block as a RequestError."""
    try:
        with connect(farm, sandbox) as link, farm.open_links.track(link, sandbox):
            yield link
    except ProtocolError as error:
        log.warning("ending a sandbox whose agent broke the protocol", sandbox_id=sandbox.id, error=str(error))
        change = farm.stop_sandbox(sandbox.project, sandbox.id, EndReason.GUEST_FAULT, f"its agent sent {error}")
        raise ended_error(change.sandbox) from None
    except OSError as error:
        farm.live_sandbox(sandbox.project, sandbox.id)  # raises the reason, if it has ended
        raise RequestError("unavailable", f"sandbox {sandbox.id} cannot be reached: {error}") from None


def connect(farm: Farm, sandbox: Sandbox | Task) -> GuestLink:
    """Reach the agent of a sandbox or of a running task. Failures are GuestLink's."""
    for _ in range(_CONNECT_ATTEMPTS - 1):
        try:
            return _connect_once(farm, sandbox)
        except ConnectionResetError:  # as the first connections after a restore may be
            time.sleep(0.05)
    return _connect_once(farm, sandbox)


def _connect_once(farm: Farm, sandbox: Sandbox | Task) -> GuestLink:
    host = farm.store.hosts.get(sandbox.host or "")
    if host is None:
        raise ConnectionRefusedError("its host is gone")
    gateway = socket.create_connection(split_address(host.gateway), _CONNECT_S)
    try:
        gateway.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        gateway.settimeout(_ANSWER_S)
        gateway.sendall(farm.signer.ticket(host.id, sandbox.id, sandbox.epoch).encode() + b"\n")
        answer = read_line(gateway, 1024)
        if answer != b"OK":
            raise ConnectionRefusedError(f"its host's gateway says: {answer[3:].decode(errors='replace')}")
    except BaseException:
        gateway.close()
        raise
    return GuestLink(gateway, _ANSWER_S)
