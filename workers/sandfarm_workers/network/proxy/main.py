"""The proxy's process. Standard input is its socket to the worker, and it ends when the worker does.

It has neither Redis's password nor the secrets key, and gets only the secrets of its host's sandboxes.
"""

import asyncio
import encodings.idna  # noqa: F401  `ssl` and `socket` import it when they first need it.
import importlib
import os
import socket
import ssl
import sys
import tempfile
import threading
import traceback
from pathlib import Path

import dns.asyncbackend
import dns.rdata

from sandfarm_core.network.reach import Surroundings
from sandfarm_workers.host import linux
from sandfarm_workers.network.proxy import control
from sandfarm_workers.network.proxy.certificates import Issuer
from sandfarm_workers.network.proxy.connection import Commons
from sandfarm_workers.network.proxy.control import Collect, Enforce, Release, Reply, SignWith
from sandfarm_workers.network.proxy.edge import Edge
from sandfarm_workers.network.proxy.outside import Outside
from sandfarm_workers.network.proxy.rules import Rules

UID = 2_000_900_000  # between the containers' ids and the microVMs'


class Proxy:
    def __init__(self, commons: Commons) -> None:
        self._commons = commons
        self._edges: dict[str, Edge] = {}

    async def obey(self, request: control.Request, sockets: list[socket.socket]) -> Reply:
        logged: Edge | None = None
        match request:
            case Surroundings():
                self._commons.outside.configure(request)
            case SignWith(authority):
                self._commons.issuer.sign_with(authority)
            case Enforce(machine_id, policy, secrets):
                rules = Rules(policy, secrets)
                if machine_id not in self._edges:
                    listener, dns_socket = sockets
                    self._edges[machine_id] = Edge(self._commons, listener, dns_socket, rules)
                await self._edges[machine_id].enforce(rules)
            case Release(machine_id):
                if logged := self._edges.pop(machine_id, None):
                    await logged.close()
            case Collect(machine_id):
                logged = self._edges.get(machine_id)
        entries = [logged.guest.entries.popleft() for _ in range(len(logged.guest.entries))] if logged else []
        return Reply(entries, [machine_id for machine_id, edge in self._edges.items() if edge.guest.entries])


def _follow_worker(worker: socket.socket, proxy: Proxy, loop: asyncio.AbstractEventLoop) -> None:
    """Whatever goes wrong ends the process, so that nothing gets out under a policy that is out of date."""
    try:
        while True:
            request, sockets = control.receive(worker, control.Request, max_sockets=2)
            control.send(worker, asyncio.run_coroutine_threadsafe(proxy.obey(request, sockets), loop).result())
    except ConnectionError:
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _load_what_is_lazy(commons: Commons) -> None:
    """Nothing can be imported from the empty root."""
    dns.rdata.load_all_types()  # type: ignore[no-untyped-call]
    dns.asyncbackend.set_default_backend("asyncio")
    importlib.import_module("concurrent.futures.thread")
    commons.issuer.context("warm-up.invalid")


def _system_roots() -> str:
    """OpenSSL reads a folder of roots only when it needs one, and by then the folder is out of reach."""
    folder = ssl.get_default_verify_paths().capath
    files = [path for path in Path(folder).glob("*.[0-9]") if path.is_file()] if folder else []
    return "\n".join(path.read_text("ascii", errors="ignore") for path in files)


def main() -> None:
    worker = socket.socket(fileno=0)
    start: control.Start = control.receive(worker, control.Start)[0]
    outside = Outside(f"{_system_roots()}\n{start.extra_roots}".strip(), start.time_scale)
    commons = Commons(outside, Issuer(start.authority), start.max_connections, start.time_scale, start.mib_per_s)
    _load_what_is_lazy(commons)
    sys.unraisablehook = lambda _: None  # or a guest could fill the log, with server names that are not ASCII
    linux.enter_private_mounts()
    linux.mount("proxy", start.root, "tmpfs", linux.MS_NODEV, f"size=1m,mode=700,uid={UID}")
    linux.confine(start.root, UID)
    tempfile.tempdir = "/"
    loop = asyncio.new_event_loop()
    threading.Thread(target=_follow_worker, args=(worker, Proxy(commons), loop), daemon=True).start()
    control.send(worker, Reply())
    loop.run_forever()


if __name__ == "__main__":
    main()
