"""The records as the API shows them. Schemas that one route alone needs stand beside that route."""

from collections.abc import Callable
from typing import Any, get_args

from marshmallow import Schema, fields, missing

from sandfarm_api.http.fields import Timestamp, count, matching, text
from sandfarm_core.records import Evaluation, NoticeCode, Sandbox, Task
from sandfarm_core.states import EndReason, Isolation, OperationKind, OperationState, SandboxState

_MEMORY = "If it saves or restores a sandbox: whether that includes the processes, or only the disk."


class ErrorSchema(Schema):
    code = fields.String(required=True)
    message = fields.String(required=True)
    request_id = fields.String(required=True)
    retryable = fields.Boolean(required=True, metadata={"description": "Whether the same request may yet succeed."})
    details = fields.Dict(required=True)


class NoticeSchema(Schema):
    code = fields.String(metadata={"enum": list(get_args(NoticeCode))})
    message = fields.String()
    noted_at = Timestamp()
    checkpointed_at = Timestamp(allow_none=True, metadata={"description": "Of the checkpoint that it went back to."})


class MountSchema(Schema):
    volume = fields.String(attribute="name")
    volume_id = fields.String()
    read_only = fields.Boolean(attribute="is_read_only")


_MOUNT = MountSchema()


class MountedVolumes(fields.Dict):
    """A record has a list, and the API shows it by path."""

    def __init__(self) -> None:
        super().__init__(fields.String(), fields.Nested(MountSchema), attribute="mounts")

    def _serialize(self, value: Any, *_: Any, **__: Any) -> Any:
        return {mount.path: _MOUNT.dump(mount) for mount in value}


class SandboxSchema(Schema):
    id = fields.String()
    state = fields.Enum(SandboxState, by_value=True, attribute="shown_state")
    template = fields.String(attribute="template.name")
    isolation = fields.Enum(Isolation, by_value=True, allow_none=True)
    cpus = fields.Integer(attribute="shape.cpus")
    memory_mib = fields.Integer(attribute="shape.memory_mib")
    disk_mib = fields.Integer(attribute="shape.disk_mib")
    labels = fields.Dict(fields.String(), fields.String())
    host = fields.String(allow_none=True)
    operation_id = fields.String(metadata={"description": "The latest operation on it."})
    created_at = Timestamp()
    started_at = Timestamp(allow_none=True)
    expires_at = Timestamp(allow_none=True)
    ended_at = Timestamp(allow_none=True)
    end_reason = fields.Enum(EndReason, by_value=True, allow_none=True)
    end_message = fields.String(allow_none=True)
    pending = fields.Enum(
        OperationKind,
        by_value=True,
        allow_none=True,
        metadata={"description": "That operation's kind, while it is open."},
    )
    idle_timeout = fields.Float(attribute="idle.timeout_s", allow_none=True, dump_default=None)
    on_idle = fields.String(attribute="idle.action", allow_none=True, dump_default=None)
    lifetime = fields.Float(
        attribute="stated_lifetime_s", allow_none=True, metadata={"description": "Null if use keeps it alive."}
    )
    notice = fields.Nested(NoticeSchema, allow_none=True, metadata={"description": "The latest that befell it."})
    on_expiry = fields.String(
        attribute="expiry_action", metadata={"description": "What happens when its lifetime runs out."}
    )
    clock_stopped_at = Timestamp(
        allow_none=True, metadata={"description": "From then until it wakes, `expires_at` is the end of its retention."}
    )
    volumes = MountedVolumes()
    origin = fields.String(allow_none=True, metadata={"description": "The snapshot or sandbox that it was made from."})
    checkpoint_every = fields.Float(attribute="checkpoint_every_s", allow_none=True)
    checkpointed_at = Timestamp(allow_none=True, metadata={"description": "When its latest checkpoint was taken."})


class PhaseSchema(Schema):
    name = fields.String()
    started_at = Timestamp()
    ended_at = Timestamp(allow_none=True)


class FailureSchema(Schema):
    code = fields.String()
    message = fields.String()


class OperationSchema(Schema):
    id = fields.String()
    kind = fields.Enum(OperationKind, by_value=True)
    state = fields.Enum(OperationState, by_value=True)
    sandbox_id = fields.String()
    host = fields.String(allow_none=True)
    phases = fields.List(fields.Nested(PhaseSchema))
    error = fields.Nested(FailureSchema, allow_none=True)
    created_at = Timestamp()
    ended_at = Timestamp(allow_none=True)
    memory = fields.Boolean(allow_none=True, metadata={"description": _MEMORY})
    snapshot_id = fields.String(allow_none=True)
    fork_ids = fields.List(fields.String())


class AcceptedSchema(Schema):
    operation_id = fields.String(attribute="operation.id")
    sandbox_id = fields.String(attribute="sandbox.id")
    memory = fields.Boolean(attribute="operation.memory", allow_none=True, metadata={"description": _MEMORY})
    operation = fields.Nested(OperationSchema)
    sandbox = fields.Nested(SandboxSchema)


class ResultSchema(Schema):
    exit_code = fields.Integer(metadata={"description": "128 plus the signal's number if a signal ended it."})
    signal = fields.Integer(allow_none=True)
    reason = fields.String(metadata={"enum": ["exited", "signaled", "timeout", "out_of_memory"]})
    duration_ms = fields.Integer()


class TaskFields(Schema):
    """What jobs and builds have in common."""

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


class PageQuery(Schema):
    limit = count(1, 500, load_default=100)
    cursor = count(0, 1 << 53, load_default=None, metadata={"description": "The previous page's `next_cursor`."})


class LabeledQuery(PageQuery):
    label = fields.List(fields.String(validate=matching(r"[^=]+=[\s\S]*", "NAME=VALUE")), load_default=[])
    search = text(
        2048, 0, load_default="", metadata={"description": "Part of its id, its template, or a label's NAME=VALUE."}
    )


def labeled_filter(query: dict[str, Any]) -> Callable[[Sandbox | Task | Evaluation], bool]:
    """For what a LabeledQuery has loaded."""
    pairs, sought = {tuple(label.split("=", 1)) for label in query["label"]}, query["search"].casefold()

    def has_text(record: Sandbox | Task | Evaluation) -> bool:
        template = record.template if isinstance(record, Evaluation) else record.template.name
        return any(sought in each.casefold() for each in (record.id, template, *map("=".join, record.labels.items())))

    return lambda record: pairs <= record.labels.items() and (not sought or has_text(record))


def state_filter() -> fields.List[OperationState]:
    return fields.List(fields.Enum(OperationState, by_value=True), load_default=list(OperationState))


def page_of(item: type[Schema]) -> Schema:
    page: dict[str, fields.Field[Any]] = {
        "data": fields.List(fields.Nested(item)),
        "next_cursor": fields.String(allow_none=True, dump_default=None),
    }
    return Schema.from_dict(page, name=item.__name__.replace("Schema", "PageSchema"))()
