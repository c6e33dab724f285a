"""Egress policies as requests give them."""

from typing import Any

from marshmallow import fields

from sandfarm_core.errors import invalid
from sandfarm_core.store import Store


def policy_field() -> fields.Field[Any]:
    return fields.Raw(allow_none=True)


def stored_policy(store: Store, project: str, given: Any) -> str | None:
    """Check what `policy_field` loaded, and return the JSON that records hold. None stays None."""
    if given is not None:
        raise invalid("network", "this farm has no network policies")
    return None
