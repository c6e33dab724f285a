"""Jobs as the API takes and shows them."""

import posixpath
from typing import Any

from marshmallow import Schema, ValidationError, fields, missing, post_load, pre_load, validate

from sandfarm_api.http.fields import (
    Base64,
    CommandLine,
    count,
    environment,
    isolation,
    labels,
    octal_mode,
    seconds,
    size,
    text,
    user_name,
)
from sandfarm_api.http.schemas import MountedVolumes, ResultSchema, StoredResult, TaskFields
from sandfarm_api.network.policies import policy_field
from sandfarm_api.templates.choice import ImageFields
from sandfarm_api.volumes.mounts import mounts_field
from sandfarm_core.jobs.stored import InputFile, outcome_of, result_of
from sandfarm_core.records import BASE_TEMPLATE, Task
from sandfarm_core.states import JobOutcome

MAX_JOBS_PER_CALL = 1000
MAX_INPUT_FILES = 1000
MAX_COLLECTED_PATHS = 100
_ROUNDED = "Rounded up, as for a sandbox."


class Utf8(fields.String):
    """Text outside, bytes inside."""

    def _deserialize(self, value: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return super()._deserialize(value, *arguments, **options).encode()
        except UnicodeEncodeError:
            raise ValidationError("Must be valid Unicode.") from None


class InputFileSchema(Schema):
    text = Utf8()
    base64 = Base64()
    mode = octal_mode(allow_none=True)

    @pre_load
    def expand_text(self, given: Any, **_: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    @post_load
    def make_file(self, file: dict[str, Any], **_: Any) -> InputFile:
        if ("text" in file) == ("base64" in file):
            raise ValidationError("Give either this or base64.", "text")
        return InputFile(
            file.get("text") or file.get("base64", b""), int(file["mode"], 8) if file.get("mode") else None
        )


def _collected_path() -> fields.String:
    def refuse_parent(path: str) -> None:
        if ".." in path.split("/"):
            raise ValidationError("Must not contain `..`; give an absolute path.")

    field = text(1024)
    field.validators.append(refuse_parent)
    return field


class NewJobSchema(ImageFields):
    template = text(256, load_default=BASE_TEMPLATE)
    cpus = size(_ROUNDED)
    memory_mib = size(_ROUNDED)
    disk_mib = size(_ROUNDED)
    isolation = isolation()
    env = environment()
    network = policy_field()
    volumes = mounts_field()
    labels = labels()
    command = CommandLine()
    cwd = text(4096, allow_none=True, metadata={"description": "Relative `files` and `collect` are taken from it too."})
    user = user_name()
    stdin = Utf8(metadata={"description": "Input, as text."})
    stdin_base64 = Base64(metadata={"description": "Input, as bytes."})
    files = fields.Dict(
        text(4096),
        fields.Nested(InputFileSchema),
        validate=validate.Length(max=MAX_INPUT_FILES),
        allow_none=True,
        metadata={"description": 'By path. A string stands for `{"text": ...}`.'},
    )
    timeout = seconds("When its whole process tree is killed (300 by default)", allow_none=True)
    collect = fields.List(
        _collected_path(),
        validate=validate.Length(max=MAX_COLLECTED_PATHS),
        allow_none=True,
        metadata={"description": "Files and folders to keep as artifacts."},
    )
    priority = count(-100, 100, strict=True, allow_none=True, metadata={"description": "Higher goes first."})
    deadline = seconds("From now, by when it must have finished", allow_none=True)

    @post_load
    def settle(self, job: dict[str, Any], **_: Any) -> dict[str, Any]:
        if "stdin" in job and "stdin_base64" in job:
            raise ValidationError("Must not be given together with stdin_base64.", "stdin")
        return job | {"collect": [posixpath.normpath(path) for path in job.get("collect") or []]}


class _BulkSchema(Schema):
    jobs = fields.List(fields.Nested(NewJobSchema), required=True)

    @pre_load
    def check_count(self, body: dict[str, Any], **_: Any) -> dict[str, Any]:
        """First, since a body can hold millions of tiny jobs."""
        if isinstance(body["jobs"], list) and not 0 < len(body["jobs"]) <= MAX_JOBS_PER_CALL:
            raise ValidationError(f"Must have 1 to {MAX_JOBS_PER_CALL} jobs.", "jobs")
        return body


_ONE, _BULK = NewJobSchema(), _BulkSchema()


def _schema_for(submission: Any) -> Schema:
    return _BULK if "jobs" in submission else _ONE


class SubmissionSchema(NewJobSchema):
    """The fields of one job, or else `jobs` alone."""

    jobs = fields.List(fields.Nested(NewJobSchema), validate=validate.Length(1, MAX_JOBS_PER_CALL))

    def on_bind_field(self, field_name: str, field_obj: "fields.Field[Any]") -> None:
        field_obj.required = False  # for the OpenAPI document; `load` picks the schema that decides

    def validate(self, data: Any, **options: Any) -> Any:
        return _schema_for(data).validate(data, **options)

    def load(self, data: Any, **options: Any) -> Any:
        return _schema_for(data).load(data, **options)


class JobResultSchema(ResultSchema):
    stdout_size = fields.Integer(attribute="stdout.content.size")
    stderr_size = fields.Integer(attribute="stderr.content.size")
    stdout_truncated = fields.Boolean(attribute="stdout.truncated")
    stderr_truncated = fields.Boolean(attribute="stderr.truncated")
    artifacts = fields.Integer()
    skipped = fields.Integer(metadata={"description": "How many paths to collect were missing or left out."})


class OutcomeField(fields.Enum[JobOutcome]):
    def __init__(self) -> None:
        about = {"description": "How the work went, once it has ended. `state` says only whether the farm ran it."}
        super().__init__(JobOutcome, by_value=True, allow_none=True, metadata=about)

    def get_value(self, obj: Any, *_: Any, **__: Any) -> Any:
        return outcome_of(obj) if isinstance(obj, Task) else missing


class JobSchema(TaskFields):
    outcome = OutcomeField()
    cpus = fields.Integer(attribute="shape.cpus")
    memory_mib = fields.Integer(attribute="shape.memory_mib")
    disk_mib = fields.Integer(attribute="shape.disk_mib")
    labels = fields.Dict(fields.String(), fields.String())
    volumes = MountedVolumes()
    priority = fields.Integer()
    deadline = fields.Float(attribute="deadline_s", allow_none=True, metadata={"description": "From `created_at`."})
    result = StoredResult(JobResultSchema, result_of)


class SubmittedSchema(JobSchema):
    """The job, or for a bulk request `job_ids` alone."""

    sometimes = (*JobSchema().fields, "job_ids")

    job_ids = fields.List(fields.String())


class JobInputSchema(Schema):
    command = CommandLine()
    cwd = fields.String(allow_none=True)
    user = fields.String(allow_none=True)
    timeout = fields.Float(attribute="timeout_s")
    env = fields.List(fields.String(), metadata={"description": "The variables' names."})
    files = fields.List(fields.String(), metadata={"description": "Their paths."})
    collect = fields.List(fields.String())


class ArtifactSchema(Schema):
    path = fields.String()
    size = fields.Integer(attribute="content.size")
    mode = fields.Integer()


class SkippedSchema(Schema):
    path = fields.String()
    reason = fields.String()


class ArtifactListSchema(Schema):
    data = fields.List(fields.Nested(ArtifactSchema), attribute="artifacts")
    skipped = fields.List(fields.Nested(SkippedSchema))
