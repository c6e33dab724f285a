"""A Redis master and its replica, watched by three Sentinels."""

from contextlib import ExitStack, contextmanager, suppress

import redis

from tests.support.processes import eventually
from tests.support.services import REDIS_PASSWORD, RedisServer

NAME = "farm"


class SentinelGroup(ExitStack):
    """Stands in for a `RedisServer`."""

    def __init__(self, folder, certificate=None, down_after_s=5):
        super().__init__()
        with ExitStack() as unless_started:
            unless_started.push(self)
            first = self._start(folder, "redis-0", certificate)
            self.servers = [first, self._start(folder, "redis-1", certificate, f"replicaof 127.0.0.1 {first.port}")]
            first.wait_until(lambda: first.client.info("replication")["connected_slaves"])
            watch = [f"sentinel monitor {NAME} 127.0.0.1 {first.port} 2", f"sentinel auth-pass {NAME} {REDIS_PASSWORD}"]
            watch += [f"sentinel down-after-milliseconds {NAME} {down_after_s * 1000}"]
            watch += [f"sentinel failover-timeout {NAME} 10000"]
            self.sentinels = [
                self._start(folder, f"sentinel-{n}", certificate, *watch, is_sentinel=True) for n in range(3)
            ]
            self.wait_until_whole()
            unless_started.pop_all()
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        scheme, query = ("rediss", f"?ssl_ca_certs={certificate}") if certificate else ("redis", "")
        self.url = f"{scheme}+sentinel://:{REDIS_PASSWORD}@{hosts}/{NAME}/0{query}"

    def _start(self, folder, name, certificate, *lines, **options):
        server = RedisServer(folder / name, *lines, name=name, certificate=certificate, **options)
        server.log = server.log.rename(folder / server.log.name)  # Logs outlast the folders beside them.
        self.callback(server.kill)
        return server

    def stop(self):
        self.close()

    @property
    def master(self):
        port = self.sentinels[-1].client.sentinel_master(NAME)["port"]
        return next(server for server in self.servers if server.port == port)

    @property
    def replica(self):
        master = self.master
        return next(server for server in self.servers if server is not master)

    @property
    def client(self):
        return self.master.client

    def wait_until_whole(self):
        """Until every Sentinel knows the others, and a replica that it could promote."""

        def sees_all(sentinel):
            state, replicas = sentinel.client.sentinel_master(NAME), sentinel.client.sentinel_slaves(NAME)
            has_replica = any(r["flags"] == "slave" and r.get("master-link-status") == "ok" for r in replicas)
            return has_replica and state["flags"] == "master" and state["num-other-sentinels"] == 2

        def is_whole():
            with suppress(redis.RedisError):
                is_linked = self.replica.client.info("replication").get("master_link_status") == "up"
                return is_linked and all(map(sees_all, self.sentinels))

        eventually(is_whole, within_s=300)

    def lose_master(self):
        """Kill it, and bring it back as the replica of its successor."""
        old = self.master
        old.kill()
        eventually(lambda: self.master is not old, within_s=300)
        old.start()
        self.wait_until_whole()

    def stopped(self):
        return self._without_servers(RedisServer.stopped)

    def frozen(self):
        return self._without_servers(RedisServer.frozen)

    @contextmanager
    def _without_servers(self, take_away):
        """The replica goes first and returns last, so that there is no failover."""
        master = self.master
        with take_away(self.replica):
            with take_away(master):
                yield
            eventually(lambda: not any(s.client.sentinel_master(NAME)["is_sdown"] for s in self.sentinels))
        self.wait_until_whole()
