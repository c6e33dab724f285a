"""Editions of what is built in: the guest kernel, the agent's tools and the built-in templates.

An update makes all of them again from Debian's packages of the day, under new keys. Earlier editions stay in the object
store, for what was saved on them. The first edition has no name.

    built-in           hash    the fields of `EditionState`
    built-in-dates     hash    `EDITION NAME` to the time at which that was built
    built-in-builder   string  exists while a host builds the wanted edition
"""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import msgspec
from msgspec import Struct

from sandfarm_core.records import Template
from sandfarm_core.redis.database import LEASE_S, Database
from sandfarm_core.redis.turns import taking_turn

_STATE, _DATES, _BUILDER = "sf:built-in", "sf:built-in-dates", "sf:built-in-builder"


class EditionState(Struct, frozen=True):
    edition: str = ""  # that hosts are to use
    wanted: str | None = None  # until a host has built it, or has failed to
    error: str | None = None  # of the last update


class Editions:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis

    def state(self) -> EditionState:
        return msgspec.convert({f.decode(): v.decode() for f, v in self._redis.hgetall(_STATE).items()}, EditionState)

    def ask_for_new(self) -> None:
        """An update that is under way stands for this one too."""
        name = f"{time.strftime('%Y%m%d', time.gmtime())}-{secrets.token_hex(3)}"
        self._redis.pipeline().hsetnx(_STATE, "wanted", name).hdel(_STATE, "error").execute()

    def is_being_built(self) -> bool:
        return bool(self._redis.exists(_BUILDER))

    def turn_to_build(self) -> AbstractContextManager[object]:
        return taking_turn(self._redis, _BUILDER, LEASE_S)

    def publish(self, edition: str, templates: Iterable[Template], dates: Mapping[str, int]) -> None:
        """New sandboxes get these templates from now on."""
        catalog = {template.name: msgspec.json.encode(template) for template in templates}

        def write(writes: Any) -> None:
            writes.hset("sf:templates", mapping=catalog).hset(_STATE, "edition", edition).delete(_DATES)
            writes.hset(_DATES, mapping=_dated(edition, dates))

        self._conclude(edition, write)

    def fail(self, edition: str, cause: str) -> None:
        self._conclude(edition, lambda writes: writes.hset(_STATE, "error", cause))

    def _conclude(self, edition: str, write: Callable[[Any], object]) -> None:
        """Only once, although a host that was cut off may have built it too."""

        def attempt(writes: Any) -> None:
            if writes.hget(_STATE, "wanted") == edition.encode():
                writes.multi()
                write(writes.hdel(_STATE, "wanted"))

        self._redis.transaction(attempt, _STATE)

    def note_dates(self, edition: str, dates: Mapping[str, int]) -> None:
        self._redis.hset(_DATES, mapping=_dated(edition, dates))

    def dates(self, edition: str) -> dict[str, int]:
        """Of those that have been built."""
        fields = sorted((field.decode().split(" "), int(at)) for field, at in self._redis.hgetall(_DATES).items())
        return {name: built_at for (of, name), built_at in fields if of == edition}


def _dated(edition: str, dates: Mapping[str, int]) -> dict[str, int]:
    return {f"{edition} {name}": built_at for name, built_at in dates.items()}
