"""The hosts that offer room."""

import time

import msgspec

from sandfarm_core.records import Host, HostOffer
from sandfarm_core.redis.database import HOST_FRESH_S, Database
from sandfarm_core.states import Isolation

_ROSTER_TRUSTED_S = 600  # A failover can take the revision back.
_decoder = msgspec.json.Decoder(Host)


def is_silent(host: Host, now: int, for_s: float = HOST_FRESH_S) -> bool:
    """`now` must be Redis's time, by which heartbeats are dated."""
    return now - host.seen_at > for_s * 1000


class Hosts:
    def __init__(self, database: Database) -> None:
        self._redis, self._now = database.redis, database.now
        self._actions = database.actions(__package__, "host_actions.lua")
        self._removal = database.actions(__package__, "removal_actions.lua")
        self._known: tuple[object, list[Host]] = (None, [])

    def get(self, host_id: str) -> Host | None:
        text = self._redis.hget("sf:hosts", host_id)
        return _decoder.decode(text) if text else None

    def all(self) -> list[Host]:
        return sorted(map(_decoder.decode, self._redis.hvals("sf:hosts")), key=lambda host: host.id)

    def gateways(self) -> list[str]:
        return [host.gateway for host in self._roster()]

    def total_cpus(self) -> int:
        return sum(host.cpus for host in self._roster())

    def _roster(self) -> list[Host]:
        """For what every host or every request asks. The hosts are read only when that may have changed."""
        revision = self._redis.get("sf:hosts-revision"), time.monotonic() // _ROSTER_TRUSTED_S
        if (known := self._known)[0] != revision:
            self._known = known = revision, self.all()
        return known[1]

    def fresh(self) -> list[Host]:
        """Those that send heartbeats."""
        now = self._now()
        return [host for host in self.all() if not is_silent(host, now)]

    def silent_for(self, seconds: float) -> list[str]:
        now = self._now()
        return [host.id for host in self.all() if is_silent(host, now, seconds)]

    def heartbeat(self, offer: HostOffer, operation_ids: list[str]) -> None:
        """Register or refresh a host, and renew the leases of the operations and tasks that it works on."""
        self._actions.run("heartbeat", bool, offer=offer, operations=operation_ids)

    def report_starting(self, host_id: str, isolation: Isolation) -> None:
        """Keep a host's sandboxes from being given up while its worker prepares, without offering room."""
        self._redis.set(f"sf:host:{host_id}:starting", 1, ex=HOST_FRESH_S)
        if isolation is Isolation.MICROVM:
            self._redis.set("sf:has-microvms", 1)

    def set_draining(self, host_id: str, is_draining: bool, *, is_closing: bool = False) -> Host:
        return self._actions.must("set_draining", Host, id=host_id, is_draining=is_draining, is_closing=is_closing)

    def remove(self, host_id: str, message: str, if_silent_for_s: float = 0) -> bool:
        """Forget a host, and end its sandboxes as lost."""
        silent_ms = if_silent_for_s * 1000
        return bool(self._removal.run("remove_host", bool, id=host_id, silent_ms=silent_ms, message=message))
