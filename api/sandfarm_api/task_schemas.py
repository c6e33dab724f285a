"""What jobs and builds have in common, as the API shows them."""

from collections.abc import Callable
from typing import Any

from marshmallow import Schema, fields, missing

from sandfarm_api.fields import Timestamp
from sandfarm_api.schemas import FailureSchema
from sandfarm_core.records import Task
from sandfarm_core.states import OperationState


class TaskFields(Schema):
    id = fields.String()
    state = fields.Enum(OperationState, by_value=True)
    template = fields.String(attribute="template.name")
    attempts = fields.Integer(attribute="epoch", metadata={"description": "How often it was given to a host."})
    host = fields.String(allow_none=True)
    created_at = Timestamp()
    started_at = Timestamp(allow_none=True)
    ended_at = Timestamp(allow_none=True)
    error = fields.Nested(FailureSchema, allow_none=True)


class StoredResult(fields.Nested):
    """A task holds its result as text, which `decode` reads."""

    def __init__(self, schema: type[Schema], decode: Callable[[Task], object]) -> None:
        super().__init__(schema, allow_none=True, metadata={"description": "Once it has succeeded."})
        self._decode = decode

    def get_value(self, obj: Any, *_: Any, **__: Any) -> Any:
        return self._decode(obj) if isinstance(obj, Task) else missing
