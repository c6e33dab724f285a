"""The small tables that rarely change: API keys and templates."""

import hashlib
import re
import secrets
import time

import msgspec

from sandfarm_core.errors import SetupError, not_found
from sandfarm_core.records import ApiKey, Role, Template, new_id
from sandfarm_core.store.builds import BuildObjects, Builds, Tags
from sandfarm_core.store.database import Database

DEFAULT_PROJECT = "default"


def generate_api_key() -> str:
    return "e2b_" + secrets.token_hex(20)  # the one form that every E2B SDK accepts


def _digest(secret: str) -> str:
    # A key has 160 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class ApiKeys:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis

    def find(self, secret: str) -> ApiKey | None:
        text = self._redis.hget("sf:api-keys", _digest(secret))
        return msgspec.json.decode(text, type=ApiKey) if text else None

    def all(self) -> list[ApiKey]:
        return sorted(self._by_digest().values(), key=lambda key: -key.created_at)

    def add(self, secret: str, project: str, role: Role) -> ApiKey:
        """Store a key's hash. A key that is stored already stays as it is."""
        key = ApiKey(id=new_id("key"), project=project, role=role, created_at=int(time.time() * 1000))
        self._redis.hsetnx("sf:api-keys", _digest(secret), msgspec.json.encode(key))
        return self.find(secret) or key

    def add_operator_key(self, secret: str) -> None:
        if not re.fullmatch(r"[!-~]{32,}", secret):
            raise SetupError("SANDFARM_OPERATOR_KEY needs 32 or more characters; `sandfarm serve secrets` makes one")
        self.add(secret, DEFAULT_PROJECT, "operator")

    def remove(self, key_id: str) -> None:
        digests = [digest for digest, key in self._by_digest().items() if key.id == key_id]
        if not digests:
            raise not_found("key", key_id)
        self._redis.hdel("sf:api-keys", *digests)

    def _by_digest(self) -> dict[bytes, ApiKey]:
        stored = self._redis.hgetall("sf:api-keys")
        return {digest: msgspec.json.decode(text, type=ApiKey) for digest, text in stored.items()}


class Templates:
    """The built-in templates, and the way to all others."""

    def __init__(self, database: Database) -> None:
        self._redis = database.redis
        self.tags = Tags(database)
        self.builds = Builds(database)
        self.objects = BuildObjects(database)

    def find(self, name: str) -> Template | None:
        text = self._redis.hget("sf:templates", name)
        return msgspec.json.decode(text, type=Template) if text else None

    def all(self) -> list[Template]:
        templates = [msgspec.json.decode(text, type=Template) for text in self._redis.hvals("sf:templates")]
        return sorted(templates, key=lambda template: template.name)

    def add_if_absent(self, template: Template) -> Template:
        """Return the template that now has this name."""
        self._redis.hsetnx("sf:templates", template.name, msgspec.json.encode(template))
        return self.find(template.name) or template
