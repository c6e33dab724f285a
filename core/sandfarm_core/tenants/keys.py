"""API keys. All keys of Redis begin with `sf:`.

api-keys                  hash    the SHA-256 of a key to its record
revoked-keys              set     the SHA-256 of each key that was revoked
project:P:rate[:readers]  string  when the project's bucket of requests will be empty, for a second
"""

import hashlib
import re
import secrets
import time
from collections.abc import Collection

import msgspec
import structlog

from sandfarm_core.errors import RequestError, SetupError, not_found
from sandfarm_core.records import ApiKey, Role, new_id
from sandfarm_core.redis.database import Database

log = structlog.get_logger()

DEFAULT_PROJECT = "default"
# For so long, a process goes on believing that a key has no rate limit. A change of that quota waits it out.
UNLIMITED_FOR_S = 0.5
_decoder = msgspec.json.Decoder(ApiKey)


def generate_api_key() -> str:
    return "e2b_" + secrets.token_hex(20)  # the one form that every E2B SDK accepts


def _digest(secret: str) -> str:
    # A key has 160 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class ApiKeys:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis
        self._actions = database.actions(__package__, "key_actions.lua")
        self._admit = database.script(__package__, "admission.lua")
        self._digests: dict[str, str] = {}  # by key id; empty for one that is gone
        self._unlimited: set[str] = set()  # digests
        self._unlimited_since = 0.0

    def find(self, secret: str) -> ApiKey | None:
        text = self._redis.hget("sf:api-keys", _digest(secret))
        return _decoder.decode(text) if text else None

    def admit(self, secret: str) -> ApiKey | None:
        """Like `find`, but it counts as a request, and raises `rate_limited` for one too many."""
        if time.monotonic() > self._unlimited_since + UNLIMITED_FOR_S:
            self._unlimited, self._unlimited_since = set(), time.monotonic()
        unlimited, digest = self._unlimited, _digest(secret)  # An answer that comes late goes to the set of its time.
        if digest in unlimited:
            return self.find(secret)
        reply = self._admit(digest)
        if reply is None:
            return None
        text, excess = reply
        if excess < 0:
            unlimited.add(digest)
        elif excess:
            message = "the project's quota `requests_per_second` is used up; try again shortly"
            raise RequestError("rate_limited", message, quota="requests_per_second")
        return _decoder.decode(text)

    def revoked_among(self, key_ids: Collection[str]) -> set[str]:
        """Only for ids that the farm has handed out: each new one costs a reading of all keys."""
        if not key_ids:
            return set()
        if not all(key_id in self._digests for key_id in key_ids):
            known = {
                _decoder.decode(text).id: digest.decode() for digest, text in self._redis.hgetall("sf:api-keys").items()
            }
            self._digests = dict.fromkeys(key_ids, "") | self._digests | known
        found = self._redis.hmget("sf:api-keys", [self._digests[key_id] for key_id in key_ids])
        return {key_id for key_id, text in zip(key_ids, found, strict=True) if text is None}

    def all(self) -> list[ApiKey]:
        return sorted(map(_decoder.decode, self._redis.hvals("sf:api-keys")), key=lambda key: -key.created_at)

    def add(self, secret: str, project: str, role: Role) -> ApiKey | None:
        """Store a key's hash, and its project if that is new. A known key stays as it is, and a revoked one is None."""
        key = ApiKey(id=new_id("key"), project=project, role=role, created_at=0)
        return self._actions.run("add_key", ApiKey, digest=_digest(secret), key=key)

    def add_operator_key(self, secret: str) -> None:
        """Called at each start of the API, which must neither undo a revocation nor fail because of one."""
        if not re.fullmatch(r"[!-~]{32,}", secret):
            raise SetupError("SANDFARM_OPERATOR_KEY needs 32 or more characters; `sandfarm serve secrets` makes one")
        if self.find(secret) is None and self.add(secret, DEFAULT_PROJECT, "operator") is None:
            log.warning("SANDFARM_OPERATOR_KEY was revoked, and stays so; unset it, or set a new one")

    def remove(self, key_id: str, by_secret: str | None = None) -> None:
        if not self._actions.run("revoke_key", bool, id=key_id, by=by_secret and _digest(by_secret)):
            raise not_found("key", key_id)
