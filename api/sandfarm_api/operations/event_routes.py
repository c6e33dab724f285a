"""Server-sent events. Pub/sub only wakes a stream; what it sends comes from a log, so it can be replayed."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from flask import Response
from redis import RedisError

from sandfarm_api.http import inputs
from sandfarm_api.http.endpoints import EVENTS, Call, Routes, event_stream
from sandfarm_api.operations.shown_events import noun_of, shown
from sandfarm_api.server import notifications
from sandfarm_core.operations.events import Event
from sandfarm_core.records import Evaluation, Operation

routes = Routes("events")


@routes.add("GET", "/operations/<operation_id>/events", reply=EVENTS, statuses=(200, 204), headers=("Last-Event-ID",))
def follow_operation(call: Call, operation_id: str) -> Response:
    """Follow an operation from its beginning to its end

    Each `operation` event holds the whole record. Resuming past the last one gives 204.
    """
    operation = call.store.operations.get(call.project, operation_id)
    return _follow_to_end(call, operation, lambda seq: call.store.events.of_operation(operation_id, seq))


@routes.add("GET", "/evaluations/<evaluation_id>/events", reply=EVENTS, statuses=(200, 204), headers=("Last-Event-ID",))
def follow_evaluation(call: Call, evaluation_id: str) -> Response:
    """Follow an evaluation's progress to its end

    Each `evaluation` event holds the latest record, so a slow reader skips steps.
    """

    def read_after(seq: int) -> list[Evaluation]:
        latest = call.store.evaluations.get(call.project, evaluation_id)
        return [latest] if latest.seq > seq else []

    return _follow_to_end(call, read_after(0)[0], read_after)


def _follow_to_end(
    call: Call, record: Operation | Evaluation, read_after: Callable[[int], Sequence[Event]]
) -> Response:
    after = min(inputs.last_event_id() or 0, record.seq)
    if record.state.is_final and after == record.seq:
        return Response(status=204)
    events = _follow(call, notifications.changes_of(record.id), read_after, after)

    def messages() -> Iterator[str]:
        for event in events:
            yield _format(event)
            if event and event.ended_at:
                return

    return _respond(messages())


@routes.add("GET", "/events", reply=EVENTS, headers=("Last-Event-ID",))
def follow_project(call: Call) -> Response:
    """Follow every change to the project's sandboxes, operations, jobs, builds and evaluations

    It begins now, or after `Last-Event-ID`. A `gap` event says that older events are no longer kept.
    """
    farm, latest, resumed = call.farm, call.store.events.latest_seq(call.project), inputs.last_event_id()
    after = latest if resumed is None else min(resumed, latest)

    def messages() -> Iterator[str]:
        yield f"id: {after}\n\n"  # so that a reconnect before the first event misses nothing
        topic, expected = notifications.changes_in(call.project), after + 1
        for event in _follow(call, topic, lambda seq: farm.store.events.of_project(call.project, seq), after):
            if event and event.seq > expected:
                yield f"event: gap\ndata: {json.dumps({'missed': event.seq - expected})}\n\n"
            expected = event.seq + 1 if event else expected
            yield _format(event)

    return _respond(messages())


def _follow(call: Call, topic: str, read_after: Callable[[int], Sequence[Event]], after: int) -> Iterator[Event | None]:
    """Yield events in order, and None for a heartbeat. Ends if Redis fails."""
    farm = call.farm
    with farm.notifications.watch(topic) as changed, suppress(RedisError):
        heartbeat_at = time.monotonic() + farm.settings.heartbeat_s
        while True:
            with farm.notifications.turn_to_read:
                changed.clear()
                events = read_after(after)
            if events:
                yield from events
                after = events[-1].seq
            else:
                changed.wait(max(0, heartbeat_at - time.monotonic()))
            if time.monotonic() >= heartbeat_at:
                yield None
                heartbeat_at = time.monotonic() + farm.settings.heartbeat_s


def _format(event: Event | None) -> str:
    if event is None:
        return ": heartbeat\n\n"
    return f"id: {event.seq}\nevent: {noun_of(event)}\ndata: {json.dumps(shown(event))}\n\n"


def _respond(messages: Iterator[str]) -> Response:
    def stream() -> Iterator[str]:
        yield "retry: 1000\n\n"  # also sends the headers at once
        yield from messages

    return event_stream(stream())
