"""Objects of the process at the other end of a link, and what each end may do with them.

The tests' end never shows the candidate a value that an answer is compared with.
"""

from __future__ import annotations

import builtins
import collections
import copy
import operator
from typing import Any, Callable

_BUILT_IN = "setattr delattr len iter next reversed bool str repr format int float abs round"
_BINARY = "add sub mul matmul truediv floordiv mod pow lshift rshift and xor or"


class Handle:
    """An object of the other process."""

    __slots__ = ("_sandfarm",)
    __array_ufunc__ = None  # or numpy would hand it an array to compare with

    def __init__(self, link: object, number: int, kind: str) -> None:
        # The last two say whether tests named it as a class, and whether they made it from one.
        object.__setattr__(self, "_sandfarm", [link, number, kind, False, False])

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        result = _ask(self, "call", positional, keywords)
        return _marked(result) if self._sandfarm[3] else result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__qualname__"):  # such as numpy's and pytest's hooks
            raise AttributeError(name)
        return _ask(self, "getattr", name)

    def __eq__(self, other: object) -> bool:
        """It equals none of the tests' values. To equal an object with other data, its class must look at data."""
        if not isinstance(other, Handle):
            return False
        if self._sandfarm[1] == other._sandfarm[1]:
            return True
        if _ask(self, "eq", other) is not True:
            return False
        if _ask(self, "state") != _ask(other, "state") and (_ask(self, "is_blind") or _ask(other, "is_blind")):
            self._sandfarm[0].lose(f"it gave a {self._sandfarm[2]:.60} that equals everything")
        return True

    def __hash__(self) -> int:
        return hash(_ask(self, "hash"))

    def __contains__(self, item: Any) -> bool:
        if self._sandfarm[4]:
            return bool(_ask(self, "contains", item))
        return any(item == each for each in _ask(self, "iter"))

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, Handle) and _ask(value, "isinstance", self) is True

    def __deepcopy__(self, _memo: Any) -> Any:
        return _ask(self, "deepcopy")

    def __exit__(self, kind: Any, error: Any, _traceback: Any) -> bool:
        """It may not swallow a failed assertion."""
        swallows = bool(_ask(self, "exit", kind, error))
        return swallows and not isinstance(error, AssertionError) and isinstance(error, Exception)


def _ask(handle: Handle, operation: str, *operands: Any) -> Any:
    return handle._sandfarm[0].ask(operation, handle, *operands)


def _marked(value: Any) -> Any:
    if isinstance(value, Handle):
        value._sandfarm[4] = True
    return value


def as_class(value: Any) -> Any:
    """Note that tests name it as a class. Only its instances may then be combined with the tests' own values."""
    if isinstance(value, Handle):
        value._sandfarm[3] = True
    return value


def _forwarding(operation: str) -> Callable[..., Any]:
    return lambda self, *operands: _ask(self, operation, *operands)


def _combining(operation: str, is_reflected: bool = False) -> Callable[..., Any]:
    def combine(self: Handle, other: Any) -> Any:
        link, _, _, _, is_instance = self._sandfarm
        if not (is_instance or isinstance(other, Handle)):  # `abs(answer - 1.5) < 1e-6` must not be its to decide
            return NotImplemented
        result = link.ask(operation, *((other, self) if is_reflected else (self, other)))
        return _marked(result) if is_instance else result

    return combine


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "copy": copy.copy,
    "enter": lambda value: type(value).__enter__(value),
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem", "neg", "pos", "invert", "index")},
    **{name: getattr(builtins, name) for name in _BUILT_IN.split()},
}
for _name in _OPERATIONS:
    setattr(Handle, f"__{_name}__", _forwarding(_name))
for _name in [*_BINARY.split(), *(f"i{name}" for name in _BINARY.split()), "lt", "le", "gt", "ge"]:
    setattr(Handle, f"__{_name}__", _combining(_name))
    _OPERATIONS[_name] = getattr(operator, f"__{_name}__")
for _name in _BINARY.split():
    setattr(Handle, f"__r{_name}__", _combining(_name, is_reflected=True))


def _state(value: Any, seen: dict[int, int] | None = None) -> Any:
    """What an object holds, as data."""
    seen = {} if seen is None else seen
    if isinstance(value, (list, tuple, collections.deque)):
        return [_state(item, seen) for item in value]
    if isinstance(value, dict):
        return {key: _state(item, seen) for key, item in value.items()}
    if callable(value) or (fields := _fields(value)) is None:
        return value
    if id(value) in seen:
        return ("above", seen[id(value)])
    seen[id(value)] = len(seen)
    try:
        return _state(fields, seen)
    finally:
        del seen[id(value)]


def _fields(value: Any) -> dict[str, Any] | None:
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    if not (slots or hasattr(value, "__dict__")):
        return None
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}}


def _is_blind(value: Any) -> bool:
    """Whether it equals a copy of itself that holds nothing the same."""
    try:
        twin = copy.copy(value)
        for name in _fields(value) or ():
            object.__setattr__(twin, name, object())
        return bool(value == twin)
    except Exception:
        return False


def _call(function: Any, positional: Any, keywords: Any) -> Any:
    return function(*positional, **keywords)


# All that a candidate may do with an object of the tests', such as a callback or a generator.
OF_TESTS: dict[str, Callable[..., Any]] = {
    "call": _call,
    "iter": iter,
    "next": next,
    "hash": hash,
    "bool": bool,
    "getattr": lambda value, name: value.__name__ if name == "__name__" else getattr(None, "absent"),  # noqa: B009
}
OF_CANDIDATE: dict[str, Callable[..., Any]] = {
    **_OPERATIONS,
    "call": _call,
    "getattr": getattr,
    "hash": hash,
    "isinstance": isinstance,
    "eq": operator.eq,
    "contains": operator.contains,
    "deepcopy": copy.deepcopy,
    "exit": lambda value, kind, error: type(value).__exit__(value, kind, error, None),
    "state": _state,
    "is_blind": _is_blind,
}
