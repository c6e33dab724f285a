"""The link between tests and a candidate in another process. Data crosses as copies, and objects as handles.

The tests' end trusts nothing that it receives.
"""

from __future__ import annotations

import collections
import operator
import os
import sys
from contextlib import suppress
from typing import Any, Callable, NoReturn

from sandfarm_guest.judge.confined import values
from sandfarm_guest.judge.confined.handles import Handle
from sandfarm_guest.judge.confined.reporting import describe, flush, show, write_all

_read = os.read  # A sample may patch `os`.
_TYPES = {kind.__name__: kind for kind in (bool, bytes, complex, dict, float, frozenset, int, list, set, str, tuple)}
_CHANGEABLE = (list, dict, set, bytearray, collections.deque)


class Lost(BaseException):
    """The other end has gone, or has sent nonsense."""

    __module__ = "builtins"  # Users read the traceback, which should not look like a fault of the judge.


class Link(values.Codec):
    """Each message is a line with a verb and a value. While one end waits for a reply, it serves the other."""

    def __init__(self, fd: int, operations: dict[str, Callable[..., Any]]) -> None:
        super().__init__()
        self._fd = fd
        self._operations = operations
        self._lent: list[Any] = []
        self._numbers: dict[int, int] = {}  # of what is lent, by id
        self._mirrors: dict[int, type] = {}  # of the other end's exception classes, by number
        self.named: list[Any] = []  # classes whose instances cross as handles, even if they hold data
        self.loss = ""  # It stays, even if tests catch `Lost`.
        self.passes_stop_iteration = False  # which would end a loop in the tests quietly
        self.shows_errors = False

    def ask(self, operation: str, *operands: Any) -> Any:
        self._send(operation, self.dumps(list(operands)))
        verb, reply = self.serve()
        try:
            outcome, changed = reply
            if changed is not None and operation == "call":
                _update([*operands[1], *operands[2].values()], [*changed[1], *changed[2].values()])
            if verb == "raised" and not isinstance(outcome, Exception):
                raise TypeError("it raised no exception")
        except values.NONSENSE as error:
            self.lose(f"the solution sent nonsense ({describe(error)})")
        if verb == "returned":
            return outcome
        if isinstance(outcome, StopIteration) and operation != "next" and not self.passes_stop_iteration:
            raise RuntimeError("the solution raised StopIteration")
        raise outcome

    def serve(self) -> tuple[str, Any]:
        """Do what the other end asks until it replies instead."""
        while True:
            try:
                head, _, text = self._receive().partition(b" ")
                verb, message = head.decode(), self.loads(text)
                if verb in ("returned", "raised"):
                    return verb, message
            except (OSError, *values.NONSENSE):
                self.lose("the solution ended before its tests did")
            self._perform(verb, message, text[:-1])

    def _perform(self, operation: str, operands: Any, sent: bytes) -> None:
        try:
            if operation not in self._operations:
                raise TypeError(f"an object of the tests' does not allow {operation[:20]}")
            verb, outcome = "returned", self.dumps(self._operations[operation](*operands))
        except MemoryError:
            raise
        except Exception as error:
            if self.shows_errors and operation == "call":
                show(error)
            verb, outcome = "raised", self.dumps(error)
        changed = b"null"
        if operation == "call" and any(map(_may_change, [*operands[1], *operands[2].values()])):
            now = self.dumps(operands)
            if now.partition(b"}")[2] != sent.partition(b"}")[2]:  # beyond the function, which each end spells its way
                changed = now
        flush()
        self._send(verb, b"[%s,%s]" % (outcome, changed))

    def _send(self, verb: str, text: bytes) -> None:
        if self.loss:
            raise Lost(self.loss)
        with suppress(OSError):  # Receiving will fail too.
            write_all(self._fd, b"%s %s\n" % (verb.encode(), text))

    def _receive(self) -> bytes:
        """The ends take turns, so nothing follows a message."""
        blocks = [_read(self._fd, 65536)]
        while blocks[-1] and not blocks[-1].endswith(b"\n"):
            blocks.append(_read(self._fd, 65536))
        return b"".join(blocks)

    def lose(self, why: str) -> NoReturn:
        self.loss = self.loss or why
        raise Lost(self.loss) from None

    def special(self, value: Any) -> dict[str, Any] | None:
        kind, numpy = type(value), sys.modules.get("numpy")
        if kind is Handle:
            return {"yours": [value._sandfarm[1]]}
        if issubclass(kind, BaseException):
            return self.tagged("error", [kind, value.args, describe(value).partition(": ")[2], vars(value)])
        if any(base is named for base in kind.__mro__ for named in self.named):
            return self.foreign(value)
        if kind is collections.defaultdict:
            return self.tagged("defaultdict", [value.default_factory, dict(value)])
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return self.tagged("namedtuple", [kind.__name__, list(value._fields), list(value)])
        if numpy and issubclass(kind, numpy.ndarray) and value.dtype.kind in "biufcUO":
            return self.tagged("array", [numpy.asarray(value).ravel().tolist(), value.dtype.str, list(value.shape)])
        if numpy and issubclass(kind, (numpy.number, numpy.bool_)) and type(value.item()) is not kind:
            return self.tagged("scalar", [value.item(), value.dtype.str])
        return None

    def foreign(self, value: Any) -> dict[str, Any]:
        if any(value is kind for kind in _TYPES.values()):
            return {"type": [value.__name__]}
        for number, mirror in self._mirrors.items():
            if mirror is value:
                return {"yours": [number]}
        number = self._numbers.setdefault(id(value), len(self._lent))
        if number == len(self._lent):
            self._lent.append(value)
        if isinstance(value, type) and issubclass(value, BaseException):
            bases = [base for base in value.__bases__ if issubclass(base, Exception) and base is not Exception]
            return self.tagged("error_class", [number, value.__module__, value.__name__, bases])
        return {"mine": [number, type(value).__name__]}

    def make(self, kind: str, parts: list[Any]) -> Any:
        maker = getattr(self, f"_make_{kind}", None)
        return maker(*parts) if maker else super().make(kind, parts)

    def _make_mine(self, number: int, kind: str) -> Handle:
        return Handle(self, operator.index(number), str(kind))

    def _make_yours(self, number: int) -> Any:
        return self._lent[number]

    def _make_type(self, name: str) -> type:
        return _TYPES[name]

    def _make_defaultdict(self, factory: Any, items: Any) -> Any:
        return collections.defaultdict(factory, items)

    def _make_namedtuple(self, name: str, fields: Any, items: Any) -> Any:
        return collections.namedtuple(name, fields, rename=True)(*items)

    def _make_array(self, items: Any, dtype: str, shape: Any) -> Any:
        try:
            import numpy
        except ImportError as error:
            raise ValueError(error) from None
        array = numpy.empty(len(items), str(dtype))
        for position, item in enumerate(items):
            array[position] = item
        return array.reshape(shape)

    def _make_scalar(self, item: Any, dtype: str) -> Any:
        return self._make_array([item], dtype, [1])[0]

    def _make_error_class(self, number: int, module: str, name: str, bases: Any) -> type:
        """The same class if this end has it too, unless it would tell a test runner to skip or to stop."""
        is_shared = module.partition(".")[0] not in ("solution", "test_solution", "unittest", "pytest", "_pytest")
        known = vars(sys.modules[module]).get(name) if is_shared and module in sys.modules else None
        if isinstance(known, type) and issubclass(known, Exception):
            return known
        if number not in self._mirrors:
            parents = tuple(base for base in bases if issubclass(base, Exception)) or (Exception,)
            self._mirrors[number] = type(name, parents, {"__module__": "solution", "__str__": _text_of_mirrored})
        return self._mirrors[number]

    def _make_error(self, kind: Any, arguments: Any, text: str, fields: Any) -> Any:
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise TypeError("not an exception")
        error = kind.__new__(kind)
        error.args = arguments
        vars(error).update({name: item for name, item in fields.items() if name[:2] != "__"}, _sandfarm_text=str(text))
        return error


def _text_of_mirrored(error: Exception) -> str:
    return str(vars(error).get("_sandfarm_text", Exception.__str__(error)))


def _may_change(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(_may_change, value))
    return isinstance(value, _CHANGEABLE) or type(value).__name__ == "ndarray"


def _update(originals: Any, copies: Any) -> None:
    """Give arguments the changes that were made to their copies."""
    for original, changed in zip(originals, copies):
        if type(original) is not type(changed) or not _may_change(original):
            continue
        if isinstance(original, tuple):
            _update(original, changed)
        elif isinstance(original, _CHANGEABLE):
            original.clear()
            (original.update if isinstance(original, (dict, set)) else original.extend)(changed)
        elif original.flags.writeable:
            original[...] = changed
