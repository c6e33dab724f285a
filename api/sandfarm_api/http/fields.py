"""Marshmallow fields that several schemas share."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from marshmallow import ValidationError, fields, validate

from sandfarm_core.records import MAX_ENV_BYTES
from sandfarm_core.states import Isolation

MAX_COMMAND_BYTES = 120_000  # Linux takes no single argument above 128 KiB.
MAX_ARGUMENTS_BYTES = 2 << 20  # Nor more than this in all. It is counted as JSON, which must fit a guest's message.
MAX_LABELS = 32
AT_THE_VERY_END = r"(?!\n)"  # Python's `$` also matches before a last line break.
_EPOCH = datetime.fromtimestamp(0, UTC)


def refuse_nul(text: str) -> None:
    if "\0" in text:
        raise ValidationError("Must not contain a NUL character.")


def refuse_unusable(text: str) -> None:
    """What could not be passed to a program."""
    refuse_nul(text)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValidationError("Must be valid Unicode.") from None


def _byte_size(text: str) -> int:
    refuse_unusable(text)
    return len(text.encode())


def matching(pattern: str, description: str) -> validate.Regexp:
    return validate.Regexp(re.compile(f"^{pattern}${AT_THE_VERY_END}", re.ASCII), error=f"Must be {description}.")


def text(max_length: int, min_length: int = 1, **options: Any) -> fields.String:
    return fields.String(validate=[validate.Length(min_length, max_length), refuse_unusable], **options)


def count(minimum: int, maximum: int, **options: Any) -> fields.Integer:
    return fields.Integer(validate=validate.Range(minimum, maximum), **options)


def seconds(description: str, **options: Any) -> fields.Float:
    span = validate.Range(0.001, 365 * 24 * 3600)
    return fields.Float(validate=span, metadata={"description": f"{description}, in seconds."}, **options)


def size(description: str) -> fields.Integer:
    """Of a sandbox: its CPUs, memory or disk."""
    return count(1, 1 << 30, strict=True, allow_none=True, metadata={"description": description})


def isolation(description: str = "The least isolation that will do.") -> fields.Enum[Isolation]:
    return fields.Enum(Isolation, by_value=True, allow_none=True, metadata={"description": description})


def octal_mode(**options: Any) -> fields.String:
    return fields.String(validate=matching("[0-7]{3,4}", "octal, such as 755"), **options)


def flag(description: str) -> fields.Boolean:
    return fields.Boolean(load_default=False, metadata={"description": description})


def user_name() -> fields.String:
    return text(256, allow_none=True, metadata={"description": "By default the template's user."})


def environment() -> fields.Dict:
    def check(variables: dict[str, str]) -> None:
        if sum(_byte_size(name) + _byte_size(value) + 2 for name, value in variables.items()) > MAX_ENV_BYTES:
            raise ValidationError(f"Must be at most {MAX_ENV_BYTES} bytes in all.")

    names = fields.String(validate=matching("[^=]+", "a name without `=`"))
    return fields.Dict(names, fields.String(), validate=check, allow_none=True)


def labels() -> fields.Dict:
    names = fields.String(validate=matching(r"[\w./:-]{1,128}", "up to 128 letters, digits or `_./:-`"))
    return fields.Dict(names, text(1024, min_length=0), validate=validate.Length(max=MAX_LABELS), allow_none=True)


class CommandLine(fields.Raw):
    def __init__(self, *, is_stored: bool = True) -> None:
        """One that is not stored has the limit for each word, not for all together."""
        self._is_stored = is_stored
        forms = [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]
        description = "A string goes to a shell; a list is a program and its arguments."
        super().__init__(required=True, metadata={"oneOf": forms, "description": description})

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        words = value if isinstance(value, list) else [value]
        if not words or not words[0] or not all(isinstance(word, str) for word in words):
            raise ValidationError("Must be a string or a list of strings, and not empty.")
        sizes = [_byte_size(word) + 1 for word in words]
        if (sum(sizes) if self._is_stored else max(sizes)) > MAX_COMMAND_BYTES:
            raise ValidationError(f"Must be at most {MAX_COMMAND_BYTES} bytes; write a longer program to a file.")
        if len(json.dumps(words)) > MAX_ARGUMENTS_BYTES:
            raise ValidationError(f"Must be at most {MAX_ARGUMENTS_BYTES} bytes in all, as JSON in ASCII.")
        return value


class Base64(fields.String):
    def _serialize(self, value: Any, *_: Any, **__: Any) -> Any:
        return base64.b64encode(value).decode()

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        try:
            return base64.b64decode(value, validate=True)
        except (TypeError, ValueError):
            raise ValidationError("Must be base64.") from None


def moment(time_ms: int | None) -> str | None:
    """As RFC 3339."""
    if time_ms is None:
        return None
    return (_EPOCH + timedelta(milliseconds=time_ms)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Timestamp(fields.DateTime):
    """Milliseconds inside, RFC 3339 outside."""

    def _serialize(self, value: Any, *_: Any, **__: Any) -> str | None:
        return moment(value)


class Moment(fields.String):
    """RFC 3339 or Unix seconds outside, milliseconds inside."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        if re.fullmatch(r"[0-9]{1,11}(\.[0-9]{1,20})?", value):
            return round(float(value) * 1000)
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            moment = None
        if moment is None or moment.tzinfo is None:
            raise ValidationError("Must be Unix seconds, or a time with its zone, such as 2030-01-31T12:00:00Z.")
        return max(0, round(moment.timestamp() * 1000))
