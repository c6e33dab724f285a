"""The two tokens that E2B's SDKs hold for a sandbox: one for envd, and one for its other ports.

Each is an HMAC of the sandbox's id under a random key in Redis. So they last as long as the sandbox, whatever becomes
of the signing key, and a fork has its own.

    e2b:v1:token-key    string  made on first use
    e2b:v1:holders      zset    sandboxes by the time at which their tokens were last handed out
"""

import hmac
import secrets
import time
from collections.abc import Iterator
from typing import NamedTuple

from sandfarm_api.farm import Farm

_KEY, _HOLDERS = "sf:e2b:v1:token-key", "sf:e2b:v1:holders"
_REVIEWED_PER_ISSUE = 4  # so that about a quarter of the listed holders have ended
_PAGE = 250


class Tokens(NamedTuple):
    envd: str  # `envdAccessToken`
    traffic: str  # `trafficAccessToken`


def issue_tokens(farm: Farm, sandbox_id: str) -> Tokens:
    """For a reply to the sandbox's owner. They give full control of it, so they are not for a read-only key."""
    redis = farm.store.database.redis
    steps = redis.pipeline(transaction=False).zrandmember(_HOLDERS, _REVIEWED_PER_ISSUE)
    sample, _ = steps.zadd(_HOLDERS, {sandbox_id: time.time()}).execute()
    ids = [member.decode() for member in sample]
    records = farm.store.sandboxes.get_many(ids)
    if ended := [each for each, record in zip(ids, records, strict=True) if record is None or record.end_reason]:
        redis.zrem(_HOLDERS, *ended)
    return tokens_of(farm, sandbox_id)


def tokens_of(farm: Farm, sandbox_id: str) -> Tokens:
    """For checking. Any id has tokens, whether or not there is such a sandbox."""
    key = _token_key(farm)
    return Tokens(_derive(key, "envd", sandbox_id), _derive(key, "traffic", sandbox_id))


def matches(given: str | None, expected: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest((given or "").encode(errors="replace"), expected.encode())


def recent_holders(farm: Farm, most: int) -> Iterator[tuple[str, str]]:
    """Yield sandbox ids with their envd tokens, the most recently issued first."""
    key = _token_key(farm)
    for start in range(0, most, _PAGE):
        page = farm.store.database.redis.zrevrange(_HOLDERS, start, min(start + _PAGE, most) - 1)
        for member in page:
            yield member.decode(), _derive(key, "envd", member.decode())
        if len(page) < _PAGE:
            return


def _token_key(farm: Farm) -> bytes:
    """Not cached, so that replicas still agree after Redis has been replaced."""
    redis = farm.store.database.redis
    while (key := redis.get(_KEY)) is None:
        redis.set(_KEY, secrets.token_hex(32), nx=True)
    return bytes(key)


def _derive(key: bytes, purpose: str, sandbox_id: str) -> str:
    return hmac.digest(key, f"{purpose}/{sandbox_id}".encode(errors="replace"), "sha256").hex()
