"""Holds a request until the work that it asks about has ended."""

import time
from typing import TypeVar

from sandfarm_api.farm import Farm
from sandfarm_api.server.notifications import end_of
from sandfarm_core.records import Change, Evaluation, Operation, Task
from sandfarm_core.redis.table import Table

Work = TypeVar("Work", Operation, Task, Evaluation)

REREAD_S = 2


def await_end(farm: Farm, table: Table[Work], project: str, record_id: str, wait_s: float) -> Work:
    """Return an operation, a job or an evaluation once it has ended, or as it stands after `wait_s`."""
    deadline = time.monotonic() + wait_s
    with farm.notifications.watch(end_of(record_id)) as ended:
        while True:
            ended.clear()
            record = table.get(project, record_id)
            remaining_s = deadline - time.monotonic()
            if record.state.is_final or remaining_s <= 0:
                return record
            ended.wait(min(remaining_s, REREAD_S))


def await_change(farm: Farm, change: Change, wait_s: float) -> Change:
    """The same for an operation that an action has just returned, which need not be read before it is waited for."""
    deadline = time.monotonic() + wait_s
    with farm.notifications.watch(end_of(change.operation.id)) as ended:
        if farm.notifications.has_just_ended(change.operation.id):
            ended.set()
        while not change.operation.state.is_final and (remaining_s := deadline - time.monotonic()) > 0:
            ended.wait(min(remaining_s, REREAD_S))
            ended.clear()
            change = farm.store.sandboxes.reread(change)
    return change
