"""Builds of templates, which are tasks.

project:P:build:all      zset    the ids of the project's builds, which are tasks
build-log:ID             zset    the objects that hold its log, by the number of lines up to their end
build-credentials:ID     string  for its registry, until it ends: JSON, which is a sealed text if the API has a key
build-secrets:ID         string  for its steps to mount, sealed, until it ends
build-waiters:ID         set     the jobs that wait for it
imports                  hash    `P NAME HASH` to the open build that callers with those credentials join, and back
"""

import base64

import msgspec

from sandfarm_core.errors import HostError
from sandfarm_core.records import Task
from sandfarm_core.redis.database import Database
from sandfarm_core.redis.table import Table
from sandfarm_core.sealing import Sealer
from sandfarm_core.states import TaskKind
from sandfarm_core.templates.builds import Credentials

_LOG_OBJECTS_PER_READ = 20
_STORED_CREDENTIALS = msgspec.json.Decoder(Credentials | str | None)


def seal_for_build(sealer: Sealer, build_id: str, value: Credentials | dict[str, str]) -> str:
    return base64.b64encode(sealer.seal(msgspec.json.encode(value), build_id.encode())).decode()


def _opened(sealed: str | bytes, build_id: str, secrets_key: str) -> bytes:
    if (text := Sealer(secrets_key).open(base64.b64decode(sealed), build_id.encode())) is None:
        raise HostError("this host's SANDFARM_SECRETS_KEY does not open the build's secrets")
    return text


class Builds(Table[Task]):
    """Builds are claimed, finished and retried as any task is."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "build", Task)
        self._actions = database.actions(__package__, "build_actions.lua")

    def get_many(self, ids: list[str]) -> list[Task | None]:
        texts = self._redis.mget([f"sf:task:{build_id}" for build_id in ids]) if ids else []
        tasks = [text and self._decoder.decode(text) for text in texts]
        return [task if task and task.kind is TaskKind.BUILD else None for task in tasks]

    def cancel(self, project: str, build_id: str) -> Task:
        return self._actions.must("cancel_build", Task, project=project, id=build_id)

    def open_import(self, import_key: str) -> Task | None:
        build_id = self._redis.hget("sf:imports", import_key)
        return self.get_many([build_id.decode()])[0] if build_id else None

    def credentials(self, build_id: str, secrets_key: str) -> Credentials | None:
        text = self._redis.get(f"sf:build-credentials:{build_id}")
        stored: Credentials | str | None = _STORED_CREDENTIALS.decode(text or b"null")
        if isinstance(stored, str):
            return msgspec.json.decode(_opened(stored, build_id, secrets_key), type=Credentials)
        return stored

    def secrets(self, build_id: str, secrets_key: str) -> dict[str, str]:
        sealed = self._redis.get(f"sf:build-secrets:{build_id}")
        return msgspec.json.decode(_opened(sealed, build_id, secrets_key), type=dict[str, str]) if sealed else {}

    def extend_log(self, build: Task, key: str, lines: int) -> bool:
        """Returns False if the placement no longer stands. With no lines, it only asks that."""
        return bool(self._actions.run("extend_log", bool, id=build.id, epoch=build.epoch, key=key, lines=lines))

    def log_objects(self, build_id: str, offset: int) -> list[tuple[str, int]]:
        """The next few objects with lines from `offset` on, each with the offset at which it ends."""
        found = self._redis.zrangebyscore(
            f"sf:build-log:{build_id}", f"({offset}", "+inf", start=0, num=_LOG_OBJECTS_PER_READ, withscores=True
        )
        return [(key.decode(), int(end)) for key, end in found]
