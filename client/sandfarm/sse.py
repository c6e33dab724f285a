"""Reads the farm's server-sent events, and remembers where to resume."""

import json
from collections.abc import Iterator

from sandfarm.calls import Call, path_of
from sandfarm.errors import unavailable
from sandfarm.evaluation_models import Evaluation
from sandfarm.job_models import parse_job
from sandfarm.models import Event, Operation, SandboxInfo, parse
from sandfarm.template_models import parse_build


class EventReader:
    def __init__(self, operation_id: str | None = None, after: int | None = None) -> None:
        """Follow one operation to its end, or the whole project for ever."""
        self._path = "/v1/events" if operation_id is None else path_of("operations", operation_id, "/events")
        self._has_end = operation_id is not None
        self._last_id = after
        self._fields: dict[str, str] = {}
        self.is_finished = False

    def resume(self) -> Call[None]:
        self._fields = {}
        headers = {} if self._last_id is None else {"Last-Event-ID": str(self._last_id)}
        return Call("GET", self._path, lambda _: None, headers=headers)

    def feed(self, line: str) -> Iterator[Event]:
        if line:
            name, _, value = line.partition(": ")
            self._fields[name] = value
            return
        fields, self._fields = self._fields, {}
        self._last_id = int(fields["id"]) if "id" in fields else self._last_id
        match fields.get("event"):
            case "operation":
                operation = parse(Operation, json.loads(fields["data"]))
                self.is_finished = self._has_end and operation.ended_at is not None
                yield Event(int(fields["id"]), operation)
            case "sandbox":
                yield Event(int(fields["id"]), parse(SandboxInfo, json.loads(fields["data"])))
            case "job":
                yield Event(int(fields["id"]), parse_job(json.loads(fields["data"])))
            case "build":
                yield Event(int(fields["id"]), parse_build(json.loads(fields["data"])))
            case "evaluation":
                yield Event(int(fields["id"]), parse(Evaluation, json.loads(fields["data"])))
            case "gap":
                yield Event(self._last_id or 0, None)

    def on_close(self, status: int) -> None:
        self.is_finished |= status == 204
        if not self.is_finished:
            raise unavailable("the event stream broke off")
