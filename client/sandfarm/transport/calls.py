"""An HTTP request as a value, and what the features share to make one and to read its reply."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, Generic, Protocol, TypeVar
from urllib.parse import quote, urlencode

from sandfarm.errors import InvalidRequest, SandfarmError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
FilePath = str | os.PathLike[str]
Page = tuple[list[T], str | None]  # items, and the cursor of the next page

WAIT_S = 25  # below the idle time of most proxies
BLOCK_BYTES = 256 << 10


class Reply(Protocol):
    """A reply that has been read. Ask for its headers in lower case."""

    @property
    def status_code(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    @property
    def content(self) -> bytes: ...

    def json(self) -> Any: ...


@dataclass(frozen=True)
class Call(Generic[T]):
    """Every call can be repeated safely, unless it says otherwise."""

    method: str
    path: str
    read: Callable[[Reply], T]
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    json: Any = None
    content: Any = None  # bytes, text, or blocks of them
    repeatable: bool = True
    max_reply_bytes: int | None = None  # of a reply that is read whole, if a sandbox writes it

    @property
    def target(self) -> str:
        given = {name: value for name, value in self.query.items() if value is not None}
        return f"{self.path}?{urlencode(given, doseq=True, errors='surrogateescape')}" if given else self.path

    def encoded(self) -> tuple[dict[str, str], Any]:
        """The headers and the body."""
        if self.json is None:
            return dict(self.headers), self.content
        return {**self.headers, "Content-Type": "application/json"}, json.dumps(self.json)

    def require_room(self, size: int) -> None:
        if self.max_reply_bytes is not None and size > self.max_reply_bytes:
            raise SandfarmError(f"the sandbox's reply is over {self.max_reply_bytes} bytes", "bad_reply")

    def continued(self, cursor: str) -> "Call[T]":
        return replace(self, query={**self.query, "cursor": cursor})


class LineReader(Protocol[T_co]):
    """The state of a stream of lines, which outlasts its connections."""

    is_finished: bool

    def resume(self) -> Call[None]: ...

    def feed(self, line: str) -> Iterable[T_co]: ...


def parse(model: type[T], reply: Mapping[str, Any]) -> T:
    """Build a dataclass from the API's JSON. Fields that a newer farm adds are ignored."""
    names = [each.name for each in dataclasses.fields(model)]  # type: ignore[arg-type]
    values = {name: reply[name] for name in names if name in reply}
    times = {name: datetime.fromisoformat(value) for name, value in values.items() if value and name.endswith("_at")}
    return model(**values | times)


def read_nothing(_: Reply) -> None:
    pass


def read_json(reply: Reply) -> Any:
    return reply.json()


def read_bytes(reply: Reply) -> bytes:
    return reply.content


def read_one(model: type[T], key: str | None = None) -> Callable[[Reply], T]:
    return lambda reply: parse(model, reply.json()[key] if key else reply.json())


def read_page(model: type[T]) -> Callable[[Reply], Page[T]]:
    return read_page_with(partial(parse, model))


def read_page_with(parse_item: Callable[[Any], T]) -> Callable[[Reply], Page[T]]:
    def read(reply: Reply) -> Page[T]:
        page = reply.json()
        return [parse_item(item) for item in page["data"]], page["next_cursor"]

    return read


def path_of(collection: str, record_id: str, rest: str = "") -> str:
    if not record_id.strip("."):
        problem = f"{record_id!r} is not an id" if record_id else "is empty"
        raise InvalidRequest(f"id: {problem}; list the {collection} to find theirs", "invalid_request")
    return f"/v1/{collection}/{quote(record_id, safe='', errors='replace')}{rest}"


def wait_header(seconds: float) -> dict[str, str]:
    return {"Prefer": f"wait={seconds:.3f}"} if seconds > 0 else {}


def idempotency_header() -> dict[str, str]:
    return {"Idempotency-Key": os.urandom(16).hex()}


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    plain = {name: dict(value) if isinstance(value, Mapping) else value for name, value in options.items()}
    return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in plain.items()}


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in plain_options(options).items() if value is not None}


def label_query(filters: Mapping[str, Any]) -> dict[str, Any]:
    labels = [f"{name}={value}" for name, value in (filters.get("labels") or {}).items()]
    return {**filters, "labels": None, "label": labels}


def as_bytes(data: str | bytes | None) -> bytes:
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    return b"" if data is None else b"".join([data])  # `bytes` would turn a number into as many zeros.
