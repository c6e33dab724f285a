"""Marshmallow's schemas as JSON Schema, where apispec's own translation would mislead a generated client."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from apispec import APISpec
from apispec.ext.marshmallow import MarshmallowPlugin
from apispec.ext.marshmallow.openapi import OpenAPIConverter
from marshmallow import Schema, fields

from sandfarm_api.http.fields import AT_THE_VERY_END, Base64
from sandfarm_api.http.schemas import ErrorSchema
from sandfarm_api.network.policies import POLICY_SHAPES
from sandfarm_api.operations.shown_events import SCHEMAS
from sandfarm_api.templates.schemas import step_shapes


class GapSchema(Schema):
    missed = fields.Integer(metadata={"description": "How many events are no longer kept."})


class FileChangeSchema(Schema):
    type = fields.String(metadata={"enum": ["created", "written", "attributes", "moved", "removed", "overflow"]})
    path = fields.String()
    is_directory = fields.Boolean()


class NothingSchema(Schema):
    pass


_EVENTS = {
    **{noun: type(schema) for noun, schema in SCHEMAS.items()},
    "gap": GapSchema,
    "ready": NothingSchema,
    "change": FileChangeSchema,
    "end": NothingSchema,
    "error": ErrorSchema,
}


class _Converter(OpenAPIConverter):
    requests: set[type[Schema]]

    def field2property(self, field: "fields.Field[Any]") -> dict[str, Any]:
        shape = super().field2property(field)
        if isinstance(field, fields.Enum):
            return self._named_enum(field, shape)
        if "pattern" in shape:  # JSON Schema's `$` needs no help, and many languages have no look-ahead.
            shape["pattern"] = shape["pattern"].removesuffix(AT_THE_VERY_END)
        if isinstance(field, Base64):
            shape |= {"format": "byte", "contentEncoding": "base64"}
        if isinstance(field, fields.Dict) and field.key_field and field.key_field.validators:
            shape["propertyNames"] = self.field2property(field.key_field)
        if isinstance(field, fields.Dict) and "maxLength" in shape:
            shape["maxProperties"] = shape.pop("maxLength")
        if field.allow_none and "oneOf" in shape and {"type": "null"} not in shape["oneOf"]:
            shape["oneOf"] = [*shape["oneOf"], {"type": "null"}]
        return shape

    def _named_enum(self, field: "fields.Enum[Any]", shape: dict[str, Any]) -> dict[str, Any]:
        """A client then has one type for it, and not one for each field."""
        name, components = field.enum.__name__, self.spec.components
        if name not in components.schemas:
            components.schema(name, {"type": "string", "enum": [member.value for member in field.enum]})
        reference = components.get_ref("schema", name)
        notes = {key: value for key, value in shape.items() if key not in ("type", "enum")}
        return notes | ({"anyOf": [reference, {"type": "null"}]} if field.allow_none else reference)

    def schema2jsonschema(self, schema: Any) -> dict[str, Any]:
        shape: dict[str, Any] = super().schema2jsonschema(schema)  # type: ignore[no-untyped-call]
        kind = schema if isinstance(schema, type) else type(schema)
        if kind.__doc__:
            shape["description"] = inspect.cleandoc(kind.__doc__)
        if kind not in self.requests:  # A reply has every field that its schema does not list in `sometimes`.
            shape.pop("additionalProperties", None)
            shape["required"] = [name for name in shape["properties"] if name not in getattr(kind, "sometimes", ())]
        return shape


class Shapes(MarshmallowPlugin):
    Converter = _Converter

    def __init__(self, requests: Iterable[Schema]) -> None:
        super().__init__()
        self._requests = {kind for schema in requests for kind in _kinds_in(schema)}

    def init_spec(self, spec: APISpec) -> None:
        super().init_spec(spec)
        assert isinstance(self.converter, _Converter)
        self.converter.requests = self._requests


def _kinds_in(part: Any) -> Iterator[type[Schema]]:
    if isinstance(part, Schema):
        yield type(part)
        inner: list[Any] = list(part.fields.values())
    else:
        inner = [getattr(part, name, None) for name in ("schema", "inner", "value_field")]
    for each in filter(None, inner):
        yield from _kinds_in(each)


def register_shared(spec: APISpec) -> None:
    """Add the components that are not made from one marshmallow schema."""
    for name, shape in (POLICY_SHAPES | step_shapes()).items():
        spec.components.schema(name, shape)
    (plugin,) = (each for each in spec.plugins if isinstance(each, Shapes))
    assert plugin.converter
    for name, schema in _EVENTS.items():
        data = plugin.converter.resolve_nested_schema(schema)  # type: ignore[no-untyped-call]
        parts = {
            "event": {"type": "string", "const": name},
            "id": {"type": "string"},
            "data": {"type": "string", "contentMediaType": "application/json", "contentSchema": data},
        }
        spec.components.schema(f"{name.title()}Event", {"type": "object", "properties": parts, "required": ["event"]})
    kinds = [{"$ref": f"#/components/schemas/{name.title()}Event"} for name in _EVENTS]
    spec.components.schema("Event", {"description": "One server-sent event.", "oneOf": kinds})
