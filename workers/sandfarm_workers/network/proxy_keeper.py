"""Keeps the host's one egress proxy running once it is needed, and signing with the farm's present authority."""

import math
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import structlog

from sandfarm_core.errors import HostError, SetupError
from sandfarm_core.network import surroundings
from sandfarm_core.network.authority import Authority, public_part
from sandfarm_core.network.keyring import HOST_KEYS_KEPT_S, Authorities, HostKeys, report_host_keys
from sandfarm_core.network.reach import Surroundings
from sandfarm_core.sealing import Sealer
from sandfarm_core.settings import Settings
from sandfarm_core.store import Store
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.network.proxy import control
from sandfarm_workers.network.proxy.control import Reply, Request, SignWith, Start

log = structlog.get_logger()

MODULE = "sandfarm_workers.network.proxy.main"
_SURROUNDINGS_FRESH_S = 30


class ProxyProcess:
    """The worker's handle on one life of the egress proxy."""

    def __init__(self, start: Start) -> None:
        self.described_at = -math.inf
        self._surroundings: Surroundings | None = None
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        env = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_", "SSL_CERT_"))}
        with theirs:
            argv = [sys.executable, "-P", "-m", MODULE]
            self._process = subprocess.Popen(argv, stdin=theirs.fileno(), env=env, start_new_session=True)
        self._socket.settimeout(60 * start.time_scale)
        self.ask(start)
        self._socket.settimeout(15 * start.time_scale)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def describe(self, surroundings: Surroundings) -> None:
        if surroundings != self._surroundings:  # Telling it empties its DNS cache.
            self.ask(surroundings)
        self._surroundings, self.described_at = surroundings, time.monotonic()

    def ask(self, request: Request | Start, sockets: Sequence[socket.socket] = ()) -> Reply:
        """A proxy that does not confirm is killed, since it may be enforcing an old policy."""
        with self._lock:
            try:
                control.send(self._socket, request, sockets)
                reply: Reply = control.receive(self._socket, Reply)[0]
            except (OSError, msgspec.DecodeError) as error:
                self.stop()
                raise HostError(f"the egress proxy failed: {error}") from None
        return reply

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()


class ProxyKeeper:
    def __init__(self, settings: Settings, host: HostFolder, store: Store) -> None:
        self._key_ids = Sealer(settings.secrets_key).key_ids if settings.secrets_key else []
        self._settings = settings
        self._host = host
        self._store = store
        self._lock = threading.Lock()
        self._proxy: ProxyProcess | None = None
        self._is_stopped = False
        self._authorities: list[bytes] = []
        self._authority_ids: list[str] = []
        self._extra_roots = ""
        self._reported: HostKeys | None = None
        self._reported_at = 0.0
        self.roots = ""  # what guests must trust

    def running(self) -> ProxyProcess:
        with self._lock:
            if self._is_stopped:
                raise HostError("the worker is stopping")
            if self._proxy and not self._proxy.is_alive():
                log.warning("the egress proxy ended; starting it again")
                self._proxy.stop()
                self._proxy = None
            if self._proxy is None:
                self._proxy = self._start()
            return self._proxy

    def refresh(self) -> ProxyProcess | None:
        """Bring the proxy up to date and return it, if it runs."""
        with self._lock:
            if not (self._proxy and self._proxy.is_alive()):
                self._authority_ids = []
                return None
            with suppress(SetupError):  # The record is damaged, which `keyring status` says. The proxy can go on.
                if (authorities := self._stored_authorities()) != self._authorities:
                    self._proxy.ask(SignWith(authorities[0]))  # before any guest stops trusting the one before
                    self._adopt(authorities)
            self._describe_surroundings(self._proxy)
            return self._proxy

    def report(self, host_id: str, guests_behind: int) -> None:
        """Tell operators how far this host is in a rotation."""
        held = HostKeys(key_ids=self._key_ids, authority_ids=self._authority_ids, guests_behind=guests_behind)
        if held != self._reported or time.monotonic() > self._reported_at + HOST_KEYS_KEPT_S / 3:
            report_host_keys(self._store.database, host_id, held)
            self._reported, self._reported_at = held, time.monotonic()

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._proxy:
                self._proxy.stop()

    def _stored_authorities(self) -> list[bytes]:
        return Authorities(self._store.database, Sealer(self._settings.secrets_key)).get()

    def _adopt(self, authorities: list[bytes]) -> None:
        self._authorities, self._authority_ids = authorities, [Authority(pem).id for pem in authorities]
        self.roots = "".join(map(public_part, authorities)) + self._extra_roots

    def _start(self) -> ProxyProcess:
        settings, root = self._settings, self._host.root / "proxy"
        root.mkdir(exist_ok=True)
        self._extra_roots = surroundings.extra_roots(settings)
        self._adopt(self._stored_authorities())
        limits = settings.egress_max_connections, settings.time_scale, settings.egress_mib_per_s
        proxy = ProxyProcess(Start(self._authorities[0], self._extra_roots, *limits, str(root)))
        try:
            self._describe_surroundings(proxy)
        except BaseException:
            proxy.stop()
            raise
        return proxy

    def _describe_surroundings(self, proxy: ProxyProcess) -> None:
        if time.monotonic() >= proxy.described_at + _SURROUNDINGS_FRESH_S:
            gateways = self._store.hosts.gateways()
            proxy.describe(surroundings.read_surroundings(self._settings, gateways))
