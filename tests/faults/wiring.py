"""A cluster whose hosts each have a network namespace, and one wire to that of the other roles. None has a way out."""

from contextlib import ExitStack, contextmanager
from functools import partial

from bench.namespaces import Namespace
from sandfarm_workers.host.programs import run
from tests.faults.cluster import Cluster
from tests.support.services import RedisServer

SERVICES = "10.77.0.1"  # where Redis and the object store listen


def make_centre():
    """The namespace of the test and of all roles but the workers."""
    centre = Namespace()
    centre.ip(f"address add {SERVICES}/32 dev lo")
    return centre


@contextmanager
def dropping(namespace, packets):
    """They are dropped as they arrive, since a sender would be told of a drop on its own side."""
    table = f"inet cut{id(packets)}"
    with namespace.entered():
        chain = f"chain input {{ type filter hook input priority 0; {packets} drop; }}"
        run("nft", "-f", "-", input=f"table {table} {{\n{chain}\n}}".encode())
    try:
        yield
    finally:
        with namespace.entered():
            run("nft", "delete", "table", *table.split())


class WiredCluster(Cluster):
    """Make it and use it inside `centre`."""

    def __init__(self, folder, centre, s3, **settings):
        super().__init__(folder, **settings)
        self._centre, self._s3, self._wires = centre, s3, 0

    def start(self):
        return super().start(partial(RedisServer, host=SERVICES))

    def add_worker(self, name, **options):
        self._wires += 1
        namespace, near, far = self.enter_context(Namespace()), f"10.77.{self._wires}.1", f"10.77.{self._wires}.2"
        self._centre.join(near, namespace, far, wire=f"wire{self._wires}")
        namespace.ip(f"route add {SERVICES} via {near}")
        with namespace.entered():
            worker = super().add_worker(name, address=far, **options | {"wait": False})
        worker.namespace, worker.address = namespace, far
        if options.get("wait", True):
            self.wait_until_heard(worker)
        return worker

    @contextmanager
    def cut(self, worker, peers, directions):
        """`peers` are among redis, store and api. `directions` has `out` for what the host sends, `in` for the rest."""
        links = {  # the port, and which end of a packet from the host has it
            "redis": (self.redis.port, "dport", "sport"),
            "store": (self._s3.port, "dport", "sport"),
            "api": (worker.gateway_port, "sport", "dport"),
        }
        with ExitStack() as cuts:
            for port, outward, inward in map(links.get, peers):
                if "out" in directions:
                    cuts.enter_context(dropping(self._centre, f"ip saddr {worker.address} tcp {outward} {port}"))
                if "in" in directions:
                    cuts.enter_context(dropping(worker.namespace, f"tcp {inward} {port}"))
            yield

    def cut_open_connections_to_redis(self, worker):
        """As a firewall does that has forgotten them. New ones pass."""
        with worker.namespace.entered():
            lines = run("ss", "-Htn", "state", "established", f"dport = {self.redis.port}").decode().splitlines()
        ports = ", ".join(line.split()[2].rpartition(":")[2] for line in lines)
        return dropping(self._centre, f"ip saddr {worker.address} tcp sport {{ {ports} }} tcp dport {self.redis.port}")

    def cut_redis_from_all(self):
        return dropping(self._centre, f"tcp dport {self.redis.port}")
