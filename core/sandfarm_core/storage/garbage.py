"""Folders of the object store that workers are to remove.

sf:garbage           set     folders to which nothing refers any more
sf:removing:FOLDER   string  exists for some seconds once a worker has begun to remove it
"""

from sandfarm_core.redis.database import Database

_TURN_S = 5


class Garbage:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis
        self._actions = database.actions(__package__, "garbage_actions.lua")

    def add(self, folder: str) -> None:
        self._actions.run("discard", bool, folder=folder)

    def some(self) -> list[str]:
        return [folder.decode() for folder in self._redis.srandmember("sf:garbage", 200)]

    def take_turn_at(self, folder: str) -> bool:
        """Every worker sees the same folders. Two may remove one at once, but a whole fleet should not."""
        return bool(self._redis.set(f"sf:removing:{folder}", "", nx=True, ex=_TURN_S))

    def remove(self, folder: str) -> None:
        self._redis.pipeline(transaction=False).srem("sf:garbage", folder).delete(f"sf:removing:{folder}").execute()
