"""Policies, secrets and network logs in Redis. All keys begin with `sf:`.

project:P:secrets          hash    name to record, whose value is sealed
project:P:secret-hosts     set     the hosts that have read any of them
project:P:secret-revision  string  rises with each change to them
host:H:policy-revision     string  rises with each change to the policy of a sandbox there
project:P:network-log:ID   stream  the latest entries of a sandbox or a job; expires after its record
host:H:egress              list    nudges that the host has yet to answer, for a minute
egress:answer:ID           string  a host's answer to one, for a minute: empty, or what went wrong
"""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sandfarm_core.errors import not_found
from sandfarm_core.network.audit import LOG_LENGTH, Entry
from sandfarm_core.network.secrets import Binding, OpenSecret, StoredSecret
from sandfarm_core.records import Sandbox, new_id
from sandfarm_core.redis.actions import Actions
from sandfarm_core.redis.database import Database
from sandfarm_core.sandboxes.store import ended_error
from sandfarm_core.sealing import Sealer

MAX_SECRETS_PER_PROJECT = 1000
_NUDGE_KEPT_S = 60


def set_network(database: Database, project: str, sandbox_id: str, network: str) -> Sandbox:
    actions = database.actions(__package__, "egress_actions.lua")
    sandbox = actions.must("set_network", Sandbox, project=project, id=sandbox_id, network=network)
    if sandbox.end_reason:
        raise ended_error(sandbox)
    return sandbox


class Revision(NamedTuple):
    policies: bytes | None
    secrets: bytes | None


def revisions(database: Database, host_id: str, projects: Collection[str]) -> dict[str, Revision]:
    """For each project, what changes whenever a host should read its policies or its secrets again."""
    if not projects:
        return {}
    keys = [f"sf:project:{project}:secret-revision" for project in projects]
    policies, *secrets = database.redis.mget(f"sf:host:{host_id}:policy-revision", *keys)
    return {project: Revision(policies, each) for project, each in zip(projects, secrets, strict=True)}


class Secrets:
    def __init__(self, database: Database, project: str, table: str = "secrets") -> None:
        """Another `table` holds secrets of another kind, which policies cannot name."""
        self._database = database
        self._table = table
        self._redis = database.redis
        self._project = project
        self._key = f"sf:project:{project}:{table}"
        self._hosts_key = f"sf:project:{project}:secret-hosts"

    def all(self) -> list[StoredSecret]:
        return sorted(map(_decode_secret, self._redis.hvals(self._key)), key=lambda secret: secret.name)

    def get(self, name: str) -> StoredSecret:
        return _decode_secret(self._text(name))

    def find(self, names: Sequence[str]) -> list[StoredSecret]:
        """Those that exist, in that order."""
        return list(map(_decode_secret, filter(None, self._texts(names))))

    def missing(self, names: Sequence[str]) -> list[str]:
        return [name for name, text in zip(names, self._texts(names), strict=True) if text is None]

    def put(self, sealer: Sealer, name: str, value: str, binding: Binding) -> StoredSecret:
        secret = self.seal(sealer, name, value.encode(), binding)
        self._write(secret, replaces=None)
        return secret

    def rotate(self, sealer: Sealer, name: str, value: str) -> StoredSecret:
        while True:  # A delete or a new binding in between must not be undone.
            text = self._text(name)
            secret = self.seal(sealer, name, value.encode(), _decode_secret(text).binding)
            if self._write(secret, replaces=text.decode()):
                return secret

    def key_ids(self, sealer: Sealer) -> dict[str, str | None]:
        """Each secret's name, to the key that opens it."""
        return {s.name: sealer.identify(s.sealed, self._context(s.name, s.binding))[0] for s in self.all()}

    def reseal(self, sealer: Sealer) -> int:
        """Seal anew those that a key other than the sealing key opens, and count them."""
        resealed = 0
        for text in self._redis.hvals(self._key):
            old = _decode_secret(text)
            key_id, value = sealer.identify(old.sealed, self._context(old.name, old.binding))
            if value and key_id != sealer.key_id:  # A change or a delete in between wins.
                new = replace(self.seal(sealer, old.name, value, old.binding), updated_at=old.updated_at)
                resealed += self._write(new, replaces=text.decode())
        return resealed

    def delete(self, name: str) -> bool:
        return bool(self._actions().run("delete_secret", bool, project=self._project, table=self._table, name=name))

    def open(self, sealer: Sealer, names: Sequence[str], host_id: str) -> tuple[list[OpenSecret], list[str]]:
        """Return those that still exist, and the names of any that this key does not open."""
        self._redis.sadd(self._hosts_key, host_id)  # First, so that a writer misses no host that has an old value.
        opened, unreadable = [], []
        for secret in self.find(names):
            if value := self.value_of(sealer, secret):
                opened.append(OpenSecret(secret.name, secret.binding, value))
            else:
                unreadable.append(secret.name)
        return opened, unreadable

    def value_of(self, sealer: Sealer, secret: StoredSecret) -> str | None:
        """None if this key does not open it."""
        value = sealer.open(secret.sealed, self._context(secret.name, secret.binding))
        return value.decode() if value else None

    def hosts(self) -> set[str]:
        return {host.decode() for host in self._redis.smembers(self._hosts_key)}

    def seal(self, sealer: Sealer, name: str, value: bytes, binding: Binding) -> StoredSecret:
        sealed = sealer.seal(value, self._context(name, binding))
        return StoredSecret(name=name, binding=binding, sealed=sealed, updated_at=int(time.time() * 1000))

    def _write(self, secret: StoredSecret, replaces: str | None) -> bool:
        fields = {"project": self._project, "name": secret.name, "replaces": replaces, "limit": MAX_SECRETS_PER_PROJECT}
        record = msgspec.json.encode(secret).decode()
        return bool(self._actions().run("put_secret", bool, table=self._table, record=record, **fields))

    def _actions(self) -> Actions:
        return self._database.actions(__package__, "egress_actions.lua")

    def _context(self, name: str, binding: Binding) -> bytes:
        return msgspec.json.encode([self._project, name, binding.host, binding.port, binding.path, binding.header])

    def _texts(self, names: Sequence[str]) -> list[bytes | None]:
        return self._redis.hmget(self._key, names) if names else []

    def _text(self, name: str) -> bytes:
        if text := self._texts([name])[0]:
            return text
        raise not_found("secret", name)


def _decode_secret(text: bytes) -> StoredSecret:
    return msgspec.json.decode(text, type=StoredSecret)


class NetworkLog:
    def __init__(self, database: Database, project: str, tenant_id: str) -> None:
        self._redis = database.redis
        self._key = f"sf:project:{project}:network-log:{tenant_id}"

    def append(self, entries: Iterable[Entry], kept_s: int) -> None:
        with self._redis.pipeline(transaction=False) as pipeline:
            for entry in entries:
                pipeline.xadd(self._key, {"1": msgspec.json.encode(entry)}, maxlen=LOG_LENGTH, approximate=False)
            pipeline.expire(self._key, kept_s).execute()

    def page(self, limit: int, cursor: str | None) -> tuple[list[Entry], str | None]:
        """Newest first. An entry's field is its format's version."""
        rows = self._redis.xrevrange(self._key, f"({cursor}" if cursor else "+", "-", count=limit + 1)
        entries = [msgspec.json.decode(fields[b"1"], type=Entry) for _, fields in rows[:limit]]
        return entries, rows[limit - 1][0].decode() if len(rows) > limit else None


class Nudge(Struct, frozen=True):
    """Asks a host to catch up with Redis now. Without one it does so within a second or two, but nobody knows."""

    id: str
    project: str
    sandbox_id: str | None = None  # else every sandbox of the project
    only_log: bool = False


class Nudges:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis

    def ask(
        self, hosts: Collection[str], within_s: float, project: str, sandbox_id: str | None, only_log: bool = False
    ) -> dict[str, str]:
        """Wait for the hosts' answers. Returns what is wrong with those that did not confirm."""
        waiting = {host: Nudge(new_id("ndg"), project, sandbox_id, only_log) for host in hosts}
        with self._redis.pipeline() as pipeline:
            for host, nudge in waiting.items():
                pipeline.rpush(f"sf:host:{host}:egress", msgspec.json.encode(nudge))
                pipeline.ltrim(f"sf:host:{host}:egress", -10_000, -1).expire(f"sf:host:{host}:egress", _NUDGE_KEPT_S)
            pipeline.execute()
        problems: dict[str, str] = {}
        deadline, pause_s = time.monotonic() + within_s, 0.002
        while waiting and time.monotonic() < deadline:  # Blocking in Redis would tie up a pooled connection.
            time.sleep(pause_s := min(1.5 * pause_s, 0.1))
            answers = self._redis.mget([f"sf:egress:answer:{nudge.id}" for nudge in waiting.values()])
            for host, answer in zip(list(waiting), answers, strict=True):
                if answer is not None:
                    del waiting[host]
                if answer:
                    problems[host] = answer.decode()
        return problems | dict.fromkeys(waiting, f"it did not answer within {within_s:.0f} s")

    def next(self, host_id: str) -> Nudge | None:
        """Wait for up to a few seconds."""
        popped = self._redis.blpop(f"sf:host:{host_id}:egress", 4)
        return msgspec.json.decode(popped[1], type=Nudge) if popped else None

    def answer(self, nudge: Nudge, problem: str = "") -> None:
        self._redis.set(f"sf:egress:answer:{nudge.id}", problem, ex=_NUDGE_KEPT_S)
