"""Writes a folder's manifest, which must never be replaced: hosts would have different files under one name.

sf:publishing:FOLDER   string  exists while one host writes that folder's manifest, and others wait
"""

from redis.exceptions import LockError

from sandfarm_core.errors import HostError
from sandfarm_core.redis.database import Database
from sandfarm_core.redis.turns import taking_turn
from sandfarm_core.storage.chunks import MANIFEST, read_envelope
from sandfarm_core.storage.objects import ObjectStore
from sandfarm_workers.storage.packing import store_and_compare

_LEASE_S = 60


def publish(objects: ObjectStore, database: Database | None, folder: str, envelope: bytes) -> bool:
    """Returns whether this came first. Hosts take turns, since many stores do not refuse a key that is taken."""
    key = f"{folder}/{MANIFEST}"
    if database is None:
        return store_and_compare(objects, key, envelope)
    with taking_turn(database.redis, f"sf:publishing:{folder}", _LEASE_S) as turn:
        if read_envelope(objects, folder):
            return False
        try:
            turn.reacquire()
        except LockError:
            raise HostError(f"this host's claim to publish {folder} ran out") from None
        return store_and_compare(objects, key, envelope)
