"""Notices in the object store, which tell a host without Redis that its work has passed to another.

    takeovers/ID/EPOCH/notice   empty; every earlier placement of that sandbox or task is void

A host lets its machines run for `trust_s` from the moment at which it last asked Redis, or looked here, and found
them still its own. So a little more than that after a notice has appeared, the old machine has been stopped, whether
or not its host could see the notice. `fleet/fence.py` keeps that promise.
"""

import time
from dataclasses import dataclass

import structlog

from sandfarm_core.records import Sandbox, Task
from sandfarm_core.storage.objects import ObjectStore
from sandfarm_core.store import Store

log = structlog.get_logger()

TRUST_S = 8
_STOPPING_S = 1
_FOLDER = "takeovers"


@dataclass(frozen=True)
class Takeovers:
    _host_id: str
    _store: Store
    _objects: ObjectStore
    _time_scale: float

    @property
    def trust_s(self) -> float:
        return TRUST_S * self._time_scale

    def outwait_earlier_hosts(self, record: Sandbox | Task) -> None:
        """Return once no host from which the record was taken can still be running it."""
        if not set(record.taken_from) - {self._host_id}:
            return
        log.info("waiting until a silent host has stopped its copy", id=record.id, hosts=record.taken_from)
        own, earlier = (f"{_FOLDER}/{record.id}/{epoch}" for epoch in (record.epoch, record.epoch - 1))
        try:
            self._objects.create(f"{own}/notice", b"")
            self._store.garbage.add(earlier)  # of a worker that ended while it waited
            time.sleep(self.trust_s + _STOPPING_S)
        finally:
            self._store.garbage.add(own)

    def latest_epochs(self) -> dict[str, int]:
        """By id. It needs no Redis."""
        notices = (key.split("/") for key in self._objects.keys(_FOLDER))
        return dict(sorted((record_id, int(epoch)) for _, record_id, epoch, _ in notices))
