"""Two APIs behind a balancer, two schedulers and three workers."""

import itertools
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress

import httpx

from sandfarm import Client
from tests.support.disks import small_disk
from tests.support.fleet import Fleet
from tests.support.services import RedisServer, lasting_port

PATIENCE_S = 300  # It only keeps a failing run from hanging.


class Balancer(socketserver.ThreadingTCPServer):
    """Gives each connection to the next port that accepts it."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, ports):
        super().__init__(("127.0.0.1", 0), None)
        self._ports, self._turns = ports, itertools.count()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        turn = next(self._turns) % len(self._ports)
        for port in self._ports[turn:] + self._ports[:turn]:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=_pass_on, args=(client, server), daemon=True).start()
                _pass_on(server, client)
                return


def _pass_on(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class Cluster(Fleet):
    def __init__(self, folder, **settings):
        super().__init__(folder, **{"api_processes": 1, "pool_size": 0, "disk_floor_mib": 256, **settings})

    def start(self, make_redis=RedisServer):
        super().start(make_redis)
        self.apis = [self.api, self.add_api("api-2", lasting_port())]
        self.schedulers = [self.scheduler, self.add_scheduler("scheduler-2")]
        size = {"host_cpus": 2, "host_memory_mib": 8192}
        self.workers = [self.add_worker("a", **size)]
        self.small_disk = self.enter_context(small_disk(self.folder / "c", 4096))
        for name, copying in (("b", "-al"), ("c", "-a")):  # Unpacking the template is most of a worker's start.
            (self.folder / name / "host").mkdir(mode=0o700, parents=True)
            subprocess.run(["cp", copying, self.workers[0].host.cache, self.folder / name / "host"], check=True)
            self.workers.append(self.add_worker(name, wait=False, **size))
        for api in self.apis:
            self.wait_until_serving(api)
        for worker in self.workers:
            self.wait_until_heard(worker)
        balancer = self.enter_context(Balancer([api.port for api in self.apis]))
        self.callback(balancer.shutdown)
        self.url = f"http://127.0.0.1:{balancer.server_address[1]}"
        self.client = self.enter_context(Client(self.url, self.key, retry_for=PATIENCE_S))
        return self

    def wait_until_serving(self, api):
        def is_ready():
            with suppress(httpx.TransportError):
                return self.http.get(f"http://127.0.0.1:{api.port}/readyz").is_success

        api.wait_until(is_ready, PATIENCE_S)

    def wait_until_heard(self, worker):
        """Until a heartbeat that is later than this call."""
        since = self.store.database.now()
        worker.wait_until(lambda: (host := self.store.hosts.get(worker.host_id)) and host.seen_at > since, PATIENCE_S)
