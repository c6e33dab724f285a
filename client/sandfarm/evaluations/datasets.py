"""Problems and samples, from files or from memory, as JSON Lines that are ready to upload."""

import bisect
import hashlib
import os
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Literal, Self

from sandfarm.errors import InvalidRequest
from sandfarm.evaluations.readers import folders
from sandfarm.evaluations.readers.files import FileRows, open_program, open_rows, scratch_file
from sandfarm.evaluations.readers.rows import (
    MAX_BYTES,
    MAX_ROW_BYTES,
    MAX_ROWS,
    ROW_TOO_LARGE,
    TOO_DEEP,
    TOO_LARGE,
    TOO_MANY_ROWS,
    Unreadable,
    to_json,
)
from sandfarm.transport.calls import BLOCK_BYTES

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
Subject = Literal["problems", "samples"]


class Dataset:
    """Rows in a scratch file, each with the place that it came from. The farm judges what is in them."""

    def __init__(self, source: Source, subject: Subject) -> None:
        self.subject = subject
        self.name = os.fspath(source) if isinstance(source, str | os.PathLike) else subject
        self.is_path = isinstance(source, str | os.PathLike)
        self.size = 0
        self._places = array("Q")
        self._origins: list[tuple[int, str, str]] = []  # the first row of each, and what goes around a place
        with ExitStack() as unless_read:
            self._file = unless_read.enter_context(scratch_file())
            if isinstance(source, str | os.PathLike):
                self._add_path(self.name)
            else:
                self._add_dicts(source)
            if not self._places:
                raise _refusal(f"{self.name}: there are no {subject} in it")
            unless_read.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def blocks(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(lambda: self._file.read(BLOCK_BYTES), b"")

    def lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(self._file)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for block in self.blocks():
            digest.update(block)
        return digest.hexdigest()

    def place_of(self, index: int) -> str:
        _, before, after = self._origins[bisect.bisect_right(self._origins, index, key=lambda origin: origin[0]) - 1]
        return f"{before}{self._places[index]}{after}"

    def locate(self, error: InvalidRequest) -> InvalidRequest:
        """Restate the farm's complaints about these rows in terms of where they came from."""
        if error.details.get("subject") != self.subject or not error.details.get("rows"):
            return error
        first_rows: dict[str, int] = {}
        for row in error.details["rows"]:
            first_rows.setdefault(row["problem"], row["index"])
        lines = [f"{self.place_of(index)}: {problem}" for problem, index in first_rows.items()]
        if more := error.details["count"] - len(lines):
            lines.append(f"{self.name}: and {more:,} more")
        return InvalidRequest("\n".join(lines), error.code, error.request_id, details=error.details)

    def _add_path(self, path: str) -> None:
        are_samples = self.subject == "samples"
        is_folder = os.path.isdir(path)
        for file in folders.files_in(path) if is_folder else [path]:
            if is_folder and are_samples and (task_id := folders.task_of_program(file)):
                self._add_file(file, open_program(file, task_id))
            elif not (is_folder and folders.is_passed_over(os.path.basename(file))):
                self._add_file(file, open_rows(file, are_samples=are_samples))

    def _add_file(self, path: str, opening: AbstractContextManager[FileRows]) -> None:
        before = f"{path}:"
        try:
            with opening as file:
                before += "" if file.has_lines else " row "
                self._origins.append((len(self._places), before, ""))
                for place, text in file.rows:
                    self._add(place, text)
                    del text  # It may be huge, and so may the next.
        except Unreadable as fault:
            raise _refusal(f"{path}: {fault}" if fault.place is None else f"{before}{fault.place}: {fault}") from None

    def _add_dicts(self, rows: Iterable[Mapping[str, Any]]) -> None:
        if isinstance(rows, Mapping):  # whose keys would pass for rows
            raise _refusal(f"{self.name}: give a path or a list of dicts, such as this dict's values")
        self._origins.append((0, f"{self.name}[", "]"))
        for index, row in enumerate(rows):
            try:
                self._add(index, to_json(dict(row) if isinstance(row, Mapping) else row))
            except (Unreadable, ValueError, TypeError, RecursionError) as error:
                problem = TOO_DEEP if isinstance(error, RecursionError) else error
                raise _refusal(f"{self.name}[{index}]: {problem}") from None

    def _add(self, place: int, text: str) -> None:
        try:
            line = text.encode()
        except UnicodeEncodeError:
            raise Unreadable("it is not valid UTF-8; save the file as UTF-8", place) from None
        if not line.strip():  # The farm would skip it, and so count rows differently.
            return
        if len(line) > MAX_ROW_BYTES:
            raise Unreadable(ROW_TOO_LARGE, place)
        self.size += len(line) + 1
        if self.size > MAX_BYTES:
            raise Unreadable(TOO_LARGE, place)
        if len(self._places) == MAX_ROWS:
            raise Unreadable(TOO_MANY_ROWS, place)
        self._places.append(place)
        try:
            self._file.write(line)
            self._file.write(b"\n")
        except OSError as error:
            raise OSError(
                error.errno, f"{error.strerror} for a copy of the rows; set TMPDIR to a roomier folder"
            ) from None


def id_text(value: str | float) -> str:
    """Ids compare as text, because tools that pass through a table turn 11 into 11.0, "11" or "11.0"."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return whole if (whole := text.removesuffix(".0")).isdecimal() else text


def _refusal(message: str) -> InvalidRequest:
    return InvalidRequest(message, "invalid_request")
