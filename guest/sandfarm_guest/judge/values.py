"""Plain values, as JSON. Whatever the sender is, decoding builds only built-in data."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


class NotPlain(Exception):
    """Holds the name of a type that cannot cross between processes."""


def encode(value: Any) -> Any:
    """A subclass crosses as its base, without its behaviour."""
    if value is None or value is True or value is False:
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__index__(value) if int.bit_length(value) < 64 else ["int", hex(value)]
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, complex):
        return ["complex", value.real, value.imag]
    if isinstance(value, (bytes, bytearray)):
        return ["bytes", value.hex()]
    if isinstance(value, dict):
        return ["dict", *([encode(key), encode(item)] for key, item in value.items())]
    for name, kind in _CONTAINERS.items():
        if isinstance(value, kind):
            return [name, *map(encode, value)]
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return encode(value.item())
    raise NotPlain(type(value).__name__)


def decode(data: Any) -> Any:
    """Raises ValueError, TypeError or RecursionError for what `encode` would not have made."""
    if isinstance(data, dict):
        raise ValueError("not a plain value")
    if not isinstance(data, list):
        return data
    kind, *items = data
    if kind == "int":
        return int("".join(items), 16)
    if kind == "complex":
        return complex(*map(float, map(str, items)))  # by way of text, since a huge integer would overflow
    if kind == "bytes":
        return bytes.fromhex(*items)
    if kind == "dict":
        return {decode(key): decode(item) for key, item in items}
    if kind not in _CONTAINERS:
        raise ValueError("not a plain value")
    return _CONTAINERS[kind](map(decode, items))
