"""Problems and samples, from files as other tools save them or from memory, made ready to upload."""

import codecs
import gzip
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sandfarm.errors import InvalidRequest

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
Fault = tuple[int, str]  # a place in the source, and what is wrong there

MAX_FAULTS_SHOWN = 20
_TOO_DEEP = "the row is nested too deeply"
_SPACE = re.compile(r"[ \t\n]*")
_DECODER = json.JSONDecoder()
# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class Origin:
    """A file, whose places are line numbers, or an argument, whose places are indexes."""

    name: str
    is_file: bool

    def error(self, faults: Sequence[Fault], count: int = 0) -> InvalidRequest:
        shown = faults[:MAX_FAULTS_SHOWN]
        form = "{}:{}: {}" if self.is_file else "{}[{}]: {}"
        lines = [form.format(self.name, *fault) for fault in shown]
        if more := max(count, len(faults)) - len(shown):
            lines.append(f"{self.name}: and {more:,} more")
        return InvalidRequest("\n".join(lines), "invalid_request")


@dataclass(frozen=True)
class Dataset:
    origin: Origin
    places: list[int]
    task_ids: list[str]
    content: bytes  # JSON Lines, the same for every way of saving the same rows

    def locate(self, error: InvalidRequest) -> InvalidRequest:
        """Restate the farm's complaints about rows in terms of where those rows came from."""
        if "rows" not in error.details:
            return error
        faults = [(self.places[row["index"]], row["problem"]) for row in error.details["rows"]]
        message = str(self.origin.error(faults, error.details["count"]))
        return InvalidRequest(message, error.code, error.request_id, details=error.details)


class _BrokenFile(Exception):
    """Nothing after this fault can be read."""

    def __init__(self, line: int, problem: str) -> None:
        self.fault = line, problem


def id_text(value: Any) -> str:
    """Ids compare as text, because tools that pass through a table turn 11 into 11.0 or "11"."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("a task id must be a string or a number")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def read_problems(source: Source) -> Dataset:
    problems = _read(source, "problems", ("task_id", "problem_id", "id"), id_is_optional=True)
    first: dict[str, int] = {}
    unit = "line" if problems.origin.is_file else "index"
    faults = []
    for place, task_id in zip(problems.places, problems.task_ids, strict=True):
        if task_id in first:
            faults.append((place, f"task {task_id!r} is already defined at {unit} {first[task_id]}"))
        first.setdefault(task_id, place)
    if faults:
        raise problems.origin.error(faults)
    return problems


def read_samples(source: Source | Dataset) -> Dataset:
    return source if isinstance(source, Dataset) else _read(source, "samples", ("task_id",), id_is_optional=False)


def require_known_tasks(problems: Dataset, samples: Dataset) -> None:
    if faults := _unmatched(samples, problems, "is not in"):
        raise samples.origin.error(faults)


def require_every_task(problems: Dataset, samples: Dataset) -> None:
    if faults := _unmatched(problems, samples, "has no sample in"):
        raise problems.origin.error(faults)


def _unmatched(these: Dataset, those: Dataset, wording: str) -> list[Fault]:
    present = set(those.task_ids)
    rows = zip(these.places, these.task_ids, strict=True)
    return [(place, f"task {task!r} {wording} {those.origin.name}") for place, task in rows if task not in present]


def _read(source: Source, kind: str, id_keys: Sequence[str], *, id_is_optional: bool) -> Dataset:
    faults: list[Fault] = []
    rows: Iterable[tuple[int, Any]]
    if isinstance(source, str | os.PathLike):
        origin, rows = Origin(os.fspath(source), is_file=True), _file_rows(os.fspath(source), faults)
    elif isinstance(source, Mapping):  # whose keys would pass for rows
        raise InvalidRequest(f"{kind}: give a path or a list of dicts, such as this dict's values", "invalid_request")
    else:
        origin, rows = Origin(kind, is_file=False), enumerate(source)
    places, task_ids, lines = [], [], list[bytes]()
    for place, row in rows:
        try:
            task_ids.append(_task_id(row, id_keys, len(lines) if id_is_optional else None))
            lines.append(json.dumps(dict(row)).encode() + b"\n")
            places.append(place)
        except (ValueError, TypeError, RecursionError) as error:
            faults.append((place, _describe(error)))
    if faults:
        raise origin.error(faults)
    if not lines:
        raise InvalidRequest(f"{origin.name}: there are no {kind} in it", "invalid_request")
    return Dataset(origin, places, task_ids, b"".join(lines))


def _task_id(row: Any, keys: Sequence[str], default: int | None) -> str:
    if not isinstance(row, Mapping):
        raise ValueError("a row must be a JSON object")
    value = next((row[key] for key in keys if row.get(key) is not None), default)
    if value is None:
        raise ValueError("the row has no task_id")
    return id_text(value)


def _describe(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        near = error.doc[max(error.pos - error.colno + 1, error.pos - 12) : error.pos + 12].partition("\n")[0]
        return f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}, near {near!r}"
    return _TOO_DEEP if isinstance(error, RecursionError) else str(error)


def _file_rows(path: str, faults: list[Fault]) -> Iterator[tuple[int, Any]]:
    """Yield each row with the line that it begins on, and note those that cannot be read."""
    try:
        text = _decode(_contents(path))
        if re.match(r"\s*(\[|\{[ \t]*\n)", text):
            yield from _spread_rows(text)
        else:
            yield from _line_rows(text, faults)
    except _BrokenFile as broken:
        faults.append(broken.fault)


def _contents(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidRequest(f"{path}: the gzip data is damaged: {error}", "invalid_request") from None
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}", "invalid_request") from None


def _decode(data: bytes) -> str:
    # JSON begins with an ASCII character, so without a mark a zero byte gives UTF-16 away.
    unmarked = {0: "utf-16-be", 1: "utf-16-le"}.get(data.find(0, 0, 2), "utf-8-sig")
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), unmarked)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = _with_plain_newlines(error.object[: error.start].decode(encoding, "replace"))
        name = "-".join(encoding.upper().split("-")[:2])
        raise _BrokenFile(before.count("\n") + 1, f"not valid {name}; save the file as UTF-8") from None
    return _with_plain_newlines(text)


def _with_plain_newlines(text: str) -> str:
    """Safe, because a JSON string cannot hold a raw line end."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _line_rows(text: str, faults: list[Fault]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text.split("\n"), 1):  # `splitlines` would also split at U+2028
        line = line.lstrip("\ufeff")  # Files that were joined with `cat` keep their marks.
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                faults.append((number, _describe(error)))


def _spread_rows(text: str) -> Iterator[tuple[int, Any]]:
    """Rows that may span lines: an array, or indented objects one after another as `jq` prints them."""
    cursor = _Cursor(text)
    if not cursor.take("["):
        while not cursor.at_end:
            yield cursor.line, cursor.value()
        return
    is_first = True
    while not cursor.take("]"):
        if not (is_first or cursor.take(",")):
            raise _BrokenFile(cursor.line, "not valid JSON: expected ',' or the array's closing ']'")
        yield cursor.line, cursor.value()
        is_first = False
    if not cursor.at_end:
        raise _BrokenFile(cursor.line, "there is more after the array's end; use one array, or one object a line")


class _Cursor:
    """Always rests on the next character that is not white space."""

    def __init__(self, text: str) -> None:
        self._text, self._offset, self.line = text, 0, 1
        self._move_to(0)

    @property
    def at_end(self) -> bool:
        return self._offset == len(self._text)

    def take(self, character: str) -> bool:
        if found := self._text.startswith(character, self._offset):
            self._move_to(self._offset + 1)
        return found

    def value(self) -> Any:
        try:
            value, end = _DECODER.raw_decode(self._text, self._offset)
        except (ValueError, RecursionError) as error:
            raise _BrokenFile(getattr(error, "lineno", self.line), _describe(error)) from None
        self._move_to(end)
        return value

    def _move_to(self, offset: int) -> None:
        space = _SPACE.match(self._text, offset)
        assert space
        self.line += self._text.count("\n", self._offset, space.end())
        self._offset = space.end()
