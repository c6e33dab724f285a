"""The way from the API to a guest agent, through its host's gateway."""

import hashlib
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field

import structlog
from redis import RedisError

from sandfarm_api.farm import Farm
from sandfarm_api.sandboxes.lifecycle import live_sandbox, running_sandbox, stop_sandbox
from sandfarm_core.errors import RequestError
from sandfarm_core.guest.link import GuestLink
from sandfarm_core.records import Host, Sandbox, Task
from sandfarm_core.sandboxes.store import ended_error
from sandfarm_core.settings import split_address
from sandfarm_core.states import EndReason
from sandfarm_guest.protocol import ProtocolError

log = structlog.get_logger()

_CONNECT_S = 5
_ANSWER_S = 60
_CONNECT_ATTEMPTS = 3

_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.minimum_version = ssl.TLSVersion.TLSv1_3
_TLS.check_hostname, _TLS.verify_mode = False, ssl.CERT_NONE  # The certificate is compared with the host's record.


@dataclass(frozen=True)
class Guest:
    """A sandbox, for a caller who may use its agent."""

    farm: Farm
    project: str
    sandbox_id: str
    may_wake: bool = field(default=True, kw_only=True)

    def running(self) -> Sandbox:
        return running_sandbox(self.farm, self.project, self.sandbox_id, may_wake=self.may_wake)

    def link(self) -> AbstractContextManager[GuestLink]:
        return guest_link(self.farm, self.running())


@contextmanager
def guest_link(farm: Farm, sandbox: Sandbox) -> Iterator[GuestLink]:
    """Open a link for one request. Whatever goes wrong with it leaves this block as a RequestError."""
    try:
        link = farm.open_links.take_spare(sandbox) or connect(farm, sandbox)
        with farm.open_links.track(link, sandbox):
            yield link
    except ProtocolError as error:
        log.warning("ending a sandbox whose agent broke the protocol", sandbox_id=sandbox.id, error=str(error))
        change = stop_sandbox(farm, sandbox.project, sandbox.id, EndReason.GUEST_FAULT, f"its agent sent {error}")
        raise ended_error(change.sandbox) from None
    except OSError as error:
        live_sandbox(farm, sandbox.project, sandbox.id)  # raises the reason, if it has ended
        raise RequestError("unavailable", f"sandbox {sandbox.id} cannot be reached: {error}") from None


def connect_ahead(farm: Farm, sandbox: Sandbox) -> None:
    """Have a link ready for the call that will follow a create. That call reports whatever is wrong."""

    def keep_spare() -> None:
        with suppress(OSError, RedisError, RequestError, ProtocolError):
            farm.open_links.keep(connect(farm, sandbox), sandbox)

    farm.open_links.expect(sandbox, keep_spare)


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
    gateway = _dial(host.gateway)
    try:
        if host.gateway_certificate:
            gateway = _TLS.wrap_socket(gateway)
            _check_certificate(gateway, host)
        gateway.settimeout(_ANSWER_S)
        gateway.sendall(farm.signer.ticket(host.id, sandbox.id, sandbox.epoch).encode() + b"\n")
        _await_admission(gateway)
    except BaseException:
        gateway.close()
        raise
    return GuestLink(gateway, _ANSWER_S)


def _dial(address: str) -> socket.socket:
    name, port = split_address(address)
    if name.replace(".", "").isdecimal():  # gevent would hand even these to its resolver's threads.
        gateway = socket.socket()
        try:
            gateway.settimeout(_CONNECT_S)
            gateway.connect((name, port))
        except BaseException:
            gateway.close()
            raise
    else:
        gateway = socket.create_connection((name, port), _CONNECT_S)
    gateway.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A gateway that gave the link up during a long cut will never say so, and a stream would wait for ever.
    gateway.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    gateway.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    return gateway


def _check_certificate(gateway: ssl.SSLSocket, host: Host) -> None:
    if hashlib.sha256(gateway.getpeercert(binary_form=True) or b"").hexdigest() != host.gateway_certificate:
        raise ConnectionRefusedError("what answers at its host's address has another certificate than that host")


def _await_admission(gateway: socket.socket) -> None:
    """Read `OK` and nothing beyond it, for the bytes that follow are the agent's."""
    answer = b""
    while len(answer) < 3:
        if not (more := gateway.recv(3 - len(answer))):
            raise ConnectionResetError("the handshake broke off")
        answer += more
    if answer != b"OK\n":
        raise ConnectionRefusedError(f"its host's gateway says: {gateway.recv(1024).decode(errors='replace').strip()}")
