"""Encrypts what the farm stores for the egress proxy, with AES-256-GCM under SANDFARM_SECRETS_KEY."""

import base64
import hashlib
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sandfarm_core.errors import RequestError, SetupError

_KEY_BYTES, _NONCE_BYTES = 32, 12


def generate_secrets_key() -> str:
    return base64.b64encode(os.urandom(_KEY_BYTES)).decode()


class Sealer:
    """`context` is authenticated with the data, which therefore opens for no other record or binding."""

    def __init__(self, secrets_key: str) -> None:
        if not secrets_key:
            raise RequestError(
                "unsupported",
                "network policies and secrets need the same SANDFARM_SECRETS_KEY on the API and on every worker; "
                "`sandfarm serve secrets` makes one",
            )
        try:
            key = base64.b64decode(secrets_key, validate=True)
        except ValueError:
            key = b""
        if len(key) != _KEY_BYTES:
            raise SetupError("SANDFARM_SECRETS_KEY is not 32 bytes of base64; `sandfarm serve secrets` makes one")
        self._cipher = AESGCM(key)
        self.key_id = hashlib.sha256(b"sandfarm key id" + key).hexdigest()[:16]

    def seal(self, data: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, data, context)

    def open(self, sealed: bytes, context: bytes) -> bytes | None:
        """None if it was sealed with another key or context, or has been altered."""
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context)
        except (InvalidTag, ValueError):
            return None
