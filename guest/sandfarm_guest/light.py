"""What the agent needs of `socket`, `signal`, `json` and `contextlib`, taken from the C modules beneath them.

Those four load `re`, `enum` and `collections`, which would double the start of every container's agent. Modules that
the agent loads only on demand use the usual ones.
"""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
    import socket as socket
    from contextlib import suppress as suppress
    from typing import Any
else:
    import _signal as signal  # noqa: F401
    import _socket as socket

    class suppress:
        def __init__(self, *kinds):
            self._kinds = kinds

        def __enter__(self):
            pass

        def __exit__(self, kind, *_):
            return kind is not None and issubclass(kind, self._kinds)


class _JsonOptions:
    strict = True
    object_hook = object_pairs_hook = None
    parse_int, parse_float, parse_constant = int, float, float


def _refuse(value: object) -> None:
    raise TypeError(f"{type(value).__name__} is not JSON")


_c_json: Any = _json
_scan = _c_json.make_scanner(_JsonOptions)
_encode = _c_json.make_encoder(None, _refuse, _json.encode_basestring_ascii, None, ":", ",", False, False, True)


def dumps(value: object) -> str:
    return "".join(_encode(value, 0))


def loads(text: str) -> Any:
    with suppress(StopIteration, SystemError):  # The second stands for an error whose class has not been loaded.
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    import json  # which knows about blanks, and what to raise

    return json.loads(text)


def accept(listener: socket.socket) -> socket.socket:
    fd, _ = listener._accept()  # type: ignore[attr-defined]
    return socket.socket(listener.family, socket.SOCK_STREAM, 0, fd)
