"""Signed tokens: a client's for one command session or one port, and the API's for one gateway connection."""

import base64
import math
import time
from contextlib import suppress
from typing import Any, NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sandfarm_core.errors import RequestError, SetupError
from sandfarm_core.records import ApiKey

SESSION_TOKEN_LIFE_S = 300
TICKET_LIFE_S = 60


class Grant(NamedTuple):
    project: str
    key_id: str  # of the API key that got it
    expires_at: int  # Unix seconds


def generate_key_pair() -> tuple[str, str]:
    """Return values for SANDFARM_SIGNING_KEY and SANDFARM_PUBLIC_KEY."""
    key = Ed25519PrivateKey.generate()
    private, public = key.private_bytes_raw(), key.public_key().public_bytes_raw()
    return base64.b64encode(private).decode(), base64.b64encode(public).decode()


def _decode_key(text: str, variable: str) -> bytes:
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        raw = b""
    if len(raw) != 32:
        raise SetupError(f"{variable} is not 32 bytes of base64; `sandfarm serve secrets` makes one")
    return raw


def _public_keys(text: str) -> list[Ed25519PublicKey]:
    """There are several, separated by commas, while the signing key is being replaced."""
    parts = text.split(",")
    return [Ed25519PublicKey.from_public_bytes(_decode_key(part.strip(), "SANDFARM_PUBLIC_KEY")) for part in parts]


def _verify(token: str, keys: list[Ed25519PublicKey], audience: str, *claims: str) -> dict[str, Any]:
    for key in keys:
        try:
            return jwt.decode(
                token, key, algorithms=["EdDSA"], audience=audience, options={"require": ["exp", *claims]}
            )
        except jwt.InvalidSignatureError:
            continue
        except jwt.ExpiredSignatureError:
            raise RequestError("unauthorized", "the token has expired") from None
        except (jwt.PyJWTError, UnicodeError):
            break
    raise RequestError("unauthorized", "the token is not valid here")


class Signer:
    """The API's half. It accepts its own tokens, and those of `public_keys`."""

    def __init__(self, signing_key: str, public_keys: str = "") -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(_decode_key(signing_key, "SANDFARM_SIGNING_KEY"))
        own, listed = self._key.public_key(), _public_keys(public_keys) if public_keys else []
        if listed and own not in listed:
            raise SetupError(
                "SANDFARM_PUBLIC_KEY lacks the half of SANDFARM_SIGNING_KEY, so hosts would refuse this API"
            )
        self._accepted = [own, *(key for key in listed if key != own)]

    def session_token(self, key: ApiKey, sandbox_id: str, session_id: str) -> str:
        return self._sign(f"session/{sandbox_id}/{session_id}", SESSION_TOKEN_LIFE_S, project=key.project, key=key.id)

    def session_grant(self, token: str, sandbox_id: str, session_id: str) -> Grant:
        """During an upgrade, an API of the first release may have just signed it, and named no key."""
        return self._grant(token, f"session/{sandbox_id}/{session_id}")

    def port_token(self, key: ApiKey, sandbox_id: str, port: int, life_s: float) -> tuple[str, Grant]:
        grant = Grant(key.project, key.id, math.ceil(time.time() + life_s))
        claims = {"aud": f"port/{sandbox_id}/{port}", "exp": grant.expires_at, "project": key.project, "key": key.id}
        return jwt.encode(claims, self._key, "EdDSA"), grant

    def port_grant(self, token: str, sandbox_id: str, port: int) -> Grant:
        return self._grant(token, f"port/{sandbox_id}/{port}", "key")

    def _grant(self, token: str, audience: str, *required: str) -> Grant:
        claims = _verify(token, self._accepted, audience, *required)
        return Grant(claims["project"], claims.get("key", ""), claims["exp"])

    def has_signed(self, token: str) -> bool:
        """Whether this is a token of the farm, of any kind and age."""
        for key in self._accepted:
            with suppress(jwt.PyJWTError, UnicodeError):
                jwt.api_jws.decode(token, key, algorithms=["EdDSA"])
                return True
        return False

    def ticket(self, host_id: str, sandbox_id: str, epoch: int) -> str:
        return self._sign(f"gateway/{host_id}", TICKET_LIFE_S, sandbox=sandbox_id, epoch=epoch)

    def _sign(self, audience: str, life_s: int, **claims: object) -> str:
        return jwt.encode({"aud": audience, "exp": int(time.time()) + life_s, **claims}, self._key, "EdDSA")


class TicketChecker:
    """A host's half, which cannot make tickets."""

    def __init__(self, public_keys: str, host_id: str) -> None:
        self._accepted = _public_keys(public_keys)
        self._audience = f"gateway/{host_id}"

    def placement(self, ticket: str) -> tuple[str, int]:
        """Return the sandbox id and the epoch that a ticket opens."""
        claims = _verify(ticket, self._accepted, self._audience)
        return claims["sandbox"], claims["epoch"]
