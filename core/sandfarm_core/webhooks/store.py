"""Webhooks in Redis. `redis/outboxes.lua` fills their outboxes. All keys begin with `sf:`.

project:P:webhooks          hash  id to record
project:P:no-webhooks       string  exists for some seconds after that was found empty
project:P:webhook-secrets   hash  id to a `StoredSecret`
webhook:ID:outbox           zset  `SEQ TIME TYPE KIND RECORD`, by the time of its next attempt
webhook:ID:status           hash  the fields of `Status`, the `bytes` in its outbox, `paused_until` and `held_until`
webhooks-due                zset  `PROJECT ID` of those with an outbox, by when to look at it
"""

from dataclasses import dataclass
from functools import cached_property

import msgspec
from msgspec import Struct

from sandfarm_core.errors import not_found
from sandfarm_core.network.secrets import Binding
from sandfarm_core.network.store import Secrets
from sandfarm_core.operations.events import Event, decode_event
from sandfarm_core.records import Version, new_id
from sandfarm_core.redis.database import Database
from sandfarm_core.sealing import Sealer

MAX_WEBHOOKS_PER_PROJECT = 5
SECRETS_TABLE = "webhook-secrets"


class Webhook(Struct, frozen=True, kw_only=True):
    version: Version = 1
    id: str
    project: str
    url: str
    events: list[str]  # types, or nouns that stand for all of theirs; none stands for all
    created_at: int


class Status(Struct, frozen=True, kw_only=True):
    waiting: int
    delivered: int = 0
    dropped: int = 0
    failures: int = 0  # rounds in a row in which nothing was delivered
    delivered_at: int | None = None
    failed_at: int | None = None
    last_error: str | None = None


@dataclass(frozen=True)
class Entry:
    """An event in an outbox."""

    text: str

    @cached_property
    def _parts(self) -> list[str]:
        return self.text.split(" ", 4)

    @property
    def happened_at(self) -> int:
        return int(self._parts[1])

    @property
    def type(self) -> str:
        return self._parts[2]

    @cached_property
    def record(self) -> Event:
        return decode_event(*self._parts[3:])


@dataclass(frozen=True)
class Miss:
    """Why an event was not delivered."""

    cause: str
    is_outage: bool = True  # Otherwise the receiver is up, and may take other events.


class Webhooks:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._redis = database.redis
        self._actions = database.actions(__package__, "webhook_actions.lua")

    def add(self, project: str, url: str, events: list[str], sealer: Sealer, secret: str) -> Webhook:
        webhook = Webhook(id=new_id("wh"), project=project, url=url, events=events, created_at=self._database.now())
        sealed = self._secrets(project).seal(sealer, webhook.id, secret.encode(), Binding(host=url))
        record, stored = (msgspec.json.encode(each).decode() for each in (webhook, sealed))
        self._run("add", project, webhook.id, record=record, secret=stored, limit=MAX_WEBHOOKS_PER_PROJECT)
        return webhook

    def remove(self, project: str, webhook_id: str) -> None:
        self._run("remove", project, webhook_id)

    def all(self, project: str) -> list[Webhook]:
        found = (
            msgspec.json.decode(text, type=Webhook) for text in self._redis.hvals(f"sf:project:{project}:webhooks")
        )
        return sorted(found, key=lambda webhook: -webhook.created_at)

    def get(self, project: str, webhook_id: str) -> Webhook:
        if found := next((webhook for webhook in self.all(project) if webhook.id == webhook_id), None):
            return found
        raise not_found("webhook", webhook_id)

    def secret_of(self, webhook: Webhook, sealer: Sealer) -> str | None:
        """None if this key does not open it."""
        secrets = self._secrets(webhook.project)
        return secrets.value_of(sealer, secrets.get(webhook.id))

    def status_of(self, webhook: Webhook) -> Status:
        reads = self._redis.pipeline().hgetall(f"sf:webhook:{webhook.id}:status")
        fields, waiting = reads.zcard(f"sf:webhook:{webhook.id}:outbox").execute()
        texts = {name.decode(): value.decode() for name, value in fields.items()}
        return msgspec.convert({**texts, "waiting": waiting}, Status, strict=False)

    def claim(self, limit: int, lease_s: int) -> list[list[str]]:
        """The project and the id of some that have events due. Nobody else gets them until `release`."""
        if not self._redis.exists("sf:webhooks-due"):
            return []
        return [
            name.split() for name in self._actions.run("claim", list[str], limit=limit, lease_ms=lease_s * 1000) or []
        ]

    def due(self, webhook: Webhook, now: int, limit: int) -> list[Entry]:
        texts = self._redis.zrangebyscore(f"sf:webhook:{webhook.id}:outbox", "-inf", now, start=0, num=limit)
        return [Entry(text.decode()) for text in texts]

    def settle(self, webhook: Webhook, delivered: list[Entry], dropped: list[Entry], failed: dict[Entry, Miss]) -> None:
        """A failed one waits for half of its age. If none was delivered, the webhook pauses."""
        lists = {"delivered": delivered, "dropped": dropped, "failed": list(failed)}
        texts = {name: [entry.text for entry in entries] for name, entries in lists.items()}
        miss = min(failed.values(), key=lambda each: each.is_outage, default=None)
        self._run("settle", webhook.project, webhook.id, miss=miss, **texts)

    def release(self, project: str, webhook_id: str) -> None:
        self._run("release", project, webhook_id)

    def _run(self, action: str, project: str, webhook_id: str, **arguments: object) -> None:
        self._actions.run(action, bool, project=project, id=webhook_id, **arguments)

    def _secrets(self, project: str) -> Secrets:
        return Secrets(self._database, project, SECRETS_TABLE)
