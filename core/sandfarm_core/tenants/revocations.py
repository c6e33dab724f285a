"""A journal of revoked keys in the object store, so that no earlier state of Redis brings one back.

revocations/keys/SHA256   an empty object for each revoked key
revocations/backups/ID    the same for each backup, by which a restore knows this journal for that farm's
sf:journaled-keys         set, in Redis: those that are in the journal
"""

from sandfarm_core.redis.database import Database
from sandfarm_core.storage.objects import ObjectStore

_KEYS, _BACKUPS = "revocations/keys", "revocations/backups"
_REVOKED, _JOURNALED = "sf:revoked-keys", "sf:journaled-keys"


def read_journal(objects: ObjectStore) -> set[str]:
    return {key.rpartition("/")[2] for key in objects.keys(_KEYS)}


def note_backup(objects: ObjectStore, backup_id: str) -> None:
    objects.create(f"{_BACKUPS}/{backup_id}", b"")


def knows_backup(objects: ObjectStore, backup_id: str) -> bool:
    return f"{_BACKUPS}/{backup_id}" in objects.keys(_BACKUPS)


class Revocations:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis

    def write_to(self, objects: ObjectStore) -> None:
        revoked, journaled = self._redis.pipeline(transaction=False).scard(_REVOKED).scard(_JOURNALED).execute()
        for digest in self._redis.sdiff(_REVOKED, _JOURNALED) if revoked != journaled else ():
            objects.create(f"{_KEYS}/{digest.decode()}", b"")
            self._redis.sadd(_JOURNALED, digest)

    def enforce(self, objects: ObjectStore) -> None:
        """For a Redis that may have lost its last writes."""
        if digests := read_journal(objects):
            steps = self._redis.pipeline().hdel("sf:api-keys", *digests)
            steps.sadd(_REVOKED, *digests).sadd(_JOURNALED, *digests).execute()
