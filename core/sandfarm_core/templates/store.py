"""The names of templates, and the objects that builds store. OWNER is a project, or `*` for all.

tags:OWNER               hash    a template's name to its `Tag`
tag-order:OWNER          zset    those names, by the counter `tag-seq` at their last move
standing-pools           hash    `OWNER NAME` to the `Tag`, if it asks for warm machines
build-objects            zset    folders of the object store that are removed once unused, by their last use
build-cache              hash    a name to the `Cached` that says which of those folders has its content
build-object:FOLDER      set     the names that lead to it
build-claim:NAME         string  exists while one build makes what the name is to lead to, and others wait
build-sweep              string  exists for a while after a worker has begun to look for unused folders
"""

from collections.abc import Callable, Iterator
from itertools import islice

import msgspec
from msgspec import Struct

from sandfarm_core.errors import not_found
from sandfarm_core.records import Template, Version
from sandfarm_core.redis.database import Database
from sandfarm_core.redis.turns import taking_turn
from sandfarm_core.storage.garbage import Garbage
from sandfarm_core.templates.builds import Tag

_SCAN_BATCH = 1000
_CLAIM_LEASE_S = 10


class Tags:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis
        self._actions = database.actions(__package__, "tag_actions.lua")

    def find(self, owner: str, name: str) -> Tag | None:
        text = self._redis.hget(f"sf:tags:{owner}", name)
        return msgspec.json.decode(text, type=Tag) if text else None

    def all(self, owner: str) -> list[Tag]:
        return [msgspec.json.decode(text, type=Tag) for text in self._redis.hvals(f"sf:tags:{owner}")]

    def page(self, owner: str, limit: int, cursor: int | None) -> tuple[list[Tag], int | None]:
        """The latest to have moved come first."""
        below = "+inf" if cursor is None else f"({cursor}"
        names = self._redis.zrevrangebyscore(f"sf:tag-order:{owner}", below, "-inf", 0, limit + 1, withscores=True)
        texts = self._redis.hmget(f"sf:tags:{owner}", [name for name, _ in names[:limit]]) if names else []
        tags = [msgspec.json.decode(text, type=Tag) for text in texts if text]
        return tags, int(names[limit - 1][1]) if len(names) > limit else None

    def with_pools(self) -> list[Tag]:
        return [msgspec.json.decode(text, type=Tag) for text in self._redis.hvals("sf:standing-pools")]

    def point(self, tag: Tag) -> Tag:
        """Make a name stand for `tag`."""
        return self._actions.must("point_tag", Tag, tag=tag)

    def resize_pool(self, owner: str, name: str, pool_size: int) -> Tag:
        return self._actions.must("resize_pool", Tag, owner=owner, name=name, pool_size=pool_size)

    def remove(self, owner: str, name: str) -> None:
        if not self._actions.run("remove_tag", bool, owner=owner, name=name):
            raise not_found("template", name)


class Cached(Struct, frozen=True, kw_only=True):
    version: Version = 1
    folder: str  # in the object store
    detail: str = ""  # JSON, whose form depends on the kind of name


class _Holder(Struct):
    """Any record that may need a release: a sandbox, a task or a snapshot."""

    template: Template | None = None
    ended_at: int | None = None


class BuildObjects:
    """Releases, layers and contexts. No folder's name is used twice, so a removal never races with a write."""

    def __init__(self, database: Database) -> None:
        self._redis = database.redis
        self._actions = database.actions(__package__, "object_actions.lua")
        self._garbage = Garbage(database)

    def register(self, folder: str) -> None:
        """It is then removed once it has gone unused. Outside the chunk store, call this before writing to it."""
        self._actions.run("register_object", bool, folder=folder)

    def keep_release(self, release: str) -> None:
        """Counts as a use, which keeps it for another retention time."""
        self._actions.run("keep_object", bool, folder=f"artifacts/{release}")

    def abandon(self, folder: str) -> None:
        """For one that could not be written whole. Its project has the room back at once."""
        self._garbage.add(folder)

    def find(self, name: str) -> Cached | None:
        """It counts as a use, and keeps the folder for another retention time."""
        return self._actions.run("use_cached", Cached, name=name)

    def name(self, name: str, cached: Cached, *, replace: bool) -> Cached:
        """Returns what the name then leads to."""
        return self._actions.must("name_object", Cached, name=name, cached=cached, replace=replace)

    def find_or_make(self, names: list[str], make: Callable[[], Cached], check: Callable[[], None]) -> Cached:
        """Of all who ask for the first name at once, one calls `make`, which must give its result one of the names.

        The others wait, calling `check`, and one of them takes over if it fails or its host falls silent.
        """

        def find() -> Cached | None:
            return next(filter(None, map(self.find, names)), None)

        if cached := find():
            return cached
        # A lost claim only lets another do the same work.
        with taking_turn(self._redis, f"sf:build-claim:{names[0]}", _CLAIM_LEASE_S, check):
            return find() or make()

    def take_turn_to_sweep(self, every_s: float) -> bool:
        return bool(self._redis.set("sf:build-sweep", "", nx=True, px=round(every_s * 1000)))

    def sweep(self, unused_for_s: float) -> int:
        """Hand to the garbage what nothing refers to and nothing has used lately. Returns how many folders."""
        cutoff = self._redis.time()[0] * 1000 - round(unused_for_s * 1000)
        idle = {folder.decode() for folder in self._redis.zrangebyscore("sf:build-objects", "-inf", cutoff)}
        # Twice, since a reference can pass from a record that a scan has yet to reach to one that it has left behind.
        for _ in range(2):
            for folder in idle & {f"artifacts/{release}" for release in self._releases_in_use()} if idle else ():
                self._actions.run("keep_object", bool, folder=folder)
                idle.remove(folder)
        return sum(bool(self._actions.run("drop_object", bool, folder=folder, cutoff=cutoff)) for folder in idle)

    def _releases_in_use(self) -> Iterator[str]:
        keys = self._redis.scan_iter("sf:*", count=_SCAN_BATCH)
        while batch := list(islice(keys, _SCAN_BATCH)):
            for key in batch:
                if key.startswith(b"sf:tags:"):
                    yield from (tag.template.release for tag in map(_decode_tag, self._redis.hvals(key)))
            records = [key for key in batch if key.startswith((b"sf:sandbox:", b"sf:task:", b"sf:snapshot:"))]
            for key, text in zip(records, self._redis.mget(records) if records else [], strict=True):
                holder = msgspec.json.decode(text, type=_Holder) if text else _Holder()
                if holder.template and (holder.ended_at is None or key.startswith(b"sf:snapshot:")):
                    yield holder.template.release


def _decode_tag(text: bytes) -> Tag:
    return msgspec.json.decode(text, type=Tag)
