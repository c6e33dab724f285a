"""Server-sent events. Pub/sub only wakes a stream; what it sends comes from a log, so it can be replayed."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from flask import Response
from redis import RedisError

from sandfarm_api import inputs, notifications
from sandfarm_api.endpoints import EVENTS, Call, Routes
from sandfarm_api.farm import Farm
from sandfarm_api.schemas import OperationSchema, SandboxSchema
from sandfarm_core.records import Operation, Sandbox

routes = Routes()

Event = Operation | Sandbox
_SCHEMAS = {"operation": OperationSchema(), "sandbox": SandboxSchema()}


@routes.add("GET", "/operations/<operation_id>/events", reply=EVENTS, statuses=(200, 204), headers=("Last-Event-ID",))
def follow_operation(call: Call, operation_id: str) -> Response:
    """Follow an operation from its beginning to its end

    Each `operation` event holds the whole record. Resuming past the last one gives 204.
    """
    farm, after = call.farm, inputs.last_event_id() or 0
    operation = farm.store.operations.get(call.project, operation_id)
    if operation.state.is_final and after >= operation.seq:
        return Response(status=204)

    def messages() -> Iterator[str]:
        topic = notifications.changes_of(operation_id)
        for event in _follow(farm, topic, lambda seq: farm.store.events.of_operation(operation_id, seq), after):
            yield _format(event)
            if event and event.ended_at:
                return

    return _respond(messages())


@routes.add("GET", "/events", reply=EVENTS, headers=("Last-Event-ID",))
def follow_project(call: Call) -> Response:
    """Follow every change to the project's sandboxes and operations

    It begins now, or after `Last-Event-ID`. A `gap` event says that older events are no longer kept.
    """
    farm, latest, resumed = call.farm, call.farm.store.events.latest_seq(call.project), inputs.last_event_id()
    after = latest if resumed is None else min(resumed, latest)

    def messages() -> Iterator[str]:
        yield f"id: {after}\n\n"  # so that a reconnect before the first event misses nothing
        topic, expected = notifications.changes_in(call.project), after + 1
        for event in _follow(farm, topic, lambda seq: farm.store.events.of_project(call.project, seq), after):
            if event and event.seq > expected:
                yield f"event: gap\ndata: {json.dumps({'missed': event.seq - expected})}\n\n"
            expected = event.seq + 1 if event else expected
            yield _format(event)

    return _respond(messages())


def _follow(farm: Farm, topic: str, read_after: Callable[[int], Sequence[Event]], after: int) -> Iterator[Event | None]:
    """Yield events in order, and None when a heartbeat is due. Ends if Redis fails: the client will resume."""
    with farm.notifications.watch(topic) as changed, suppress(RedisError):
        heartbeat_at = time.monotonic() + farm.settings.heartbeat_s
        while True:
            changed.clear()
            if events := read_after(after):
                yield from events
                after = events[-1].seq
            elif not changed.wait(heartbeat_at - time.monotonic()):
                yield None
                heartbeat_at = time.monotonic() + farm.settings.heartbeat_s


def _format(event: Event | None) -> str:
    if event is None:
        return ": heartbeat\n\n"
    name = "operation" if isinstance(event, Operation) else "sandbox"
    return f"id: {event.seq}\nevent: {name}\ndata: {json.dumps(_SCHEMAS[name].dump(event))}\n\n"


def _respond(messages: Iterator[str]) -> Response:
    def stream() -> Iterator[str]:
        yield "retry: 1000\n\n"  # also sends the headers at once
        yield from messages

    return Response(stream(), mimetype=EVENTS, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})
