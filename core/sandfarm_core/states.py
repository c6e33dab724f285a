"""The states of sandboxes and operations. The store refuses any move that is not listed here."""

from enum import StrEnum
from typing import Any


class SandboxState(StrEnum):
    QUEUED = "queued"  # waits for room on a host, or for what it starts from
    STARTING = "starting"  # has a reservation; its host is starting it
    RUNNING = "running"  # takes commands
    PAUSED = "paused"  # is frozen on its host, and keeps its reservation
    SUSPENDED = "suspended"  # is only in the object store
    STOPPING = "stopping"  # its host is removing it; the reservation still stands
    ENDED = "ended"  # holds nothing; `end_reason` says why


class EndReason(StrEnum):
    DELETED = "deleted"
    EXPIRED = "expired"  # its lifetime ran out
    CANCELED = "canceled"  # its create operation was canceled
    NO_CAPACITY = "no_capacity"  # it waited too long for room
    START_FAILED = "start_failed"  # a fault of the farm
    CRASHED = "crashed"  # its kernel or its agent ended
    GUEST_FAULT = "guest_fault"  # its agent broke the protocol
    HOST_LOST = "host_lost"  # its host fell silent, restarted or was shut down


class OperationState(StrEnum):
    QUEUED = "queued"  # no worker has claimed it
    RUNNING = "running"  # a worker holds its lease
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"

    @property
    def is_final(self) -> bool:
        return not OPERATION_MOVES[self]


class OperationKind(StrEnum):
    CREATE_SANDBOX = "sandbox.create"
    DELETE_SANDBOX = "sandbox.delete"
    PAUSE_SANDBOX = "sandbox.pause"
    SUSPEND_SANDBOX = "sandbox.suspend"
    WAKE_SANDBOX = "sandbox.wake"
    SNAPSHOT_SANDBOX = "sandbox.snapshot"
    FORK_SANDBOX = "sandbox.fork"
    ROLL_BACK_SANDBOX = "sandbox.rollback"
    CHECKPOINT_SANDBOX = "sandbox.checkpoint"


class TaskKind(StrEnum):
    """Batch work. It shares the operations' states, and is `running` from its placement on."""

    JOB = "job"
    SHARD = "evaluation.shard"
    BUILD = "template.build"


class JobOutcome(StrEnum):
    """How the work went. A state says only whether the farm ran it."""

    OK = "ok"  # it exited with 0
    ERROR = "error"  # it exited with another code, or a signal ended it
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    NO_RESULT = "no_result"  # its state is `failed`, and its error says why
    CANCELED = "canceled"


class EvaluationOutcome(StrEnum):
    """Whether there is a score to trust, however low."""

    OK = "ok"  # every sample was judged, but for those of tasks that their publisher has left broken
    PARTLY_JUDGED = "partly_judged"
    NOT_JUDGED = "not_judged"
    CANCELED = "canceled"


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    COMPILE_ERROR = "compile_error"
    FARM_ERROR = "farm_error"  # says nothing about the sample, and is never scored


class HostState(StrEnum):
    READY = "ready"
    LOW_DISK = "low_disk"
    CORDONED = "cordoned"  # It kept failing work that other hosts then did.
    DRAINING = "draining"
    DRAINED = "drained"


class Isolation(StrEnum):
    MICROVM = "microvm"
    CONTAINER = "container"


_LEAVING_A_HOST = [SandboxState.SUSPENDED, SandboxState.STOPPING, SandboxState.ENDED]
SANDBOX_MOVES: dict[SandboxState, list[SandboxState]] = {
    # A suspended sandbox wakes by way of the queue, and goes back to sleep if that fails.
    SandboxState.QUEUED: [SandboxState.STARTING, SandboxState.SUSPENDED, SandboxState.ENDED],
    SandboxState.STARTING: [SandboxState.RUNNING, SandboxState.QUEUED, *_LEAVING_A_HOST],  # to try another host
    SandboxState.RUNNING: [SandboxState.PAUSED, *_LEAVING_A_HOST],
    SandboxState.PAUSED: [SandboxState.RUNNING, *_LEAVING_A_HOST],
    SandboxState.SUSPENDED: [SandboxState.QUEUED, SandboxState.ENDED],
    SandboxState.STOPPING: [SandboxState.ENDED],
    SandboxState.ENDED: [],
}

_OUTCOMES = [OperationState.SUCCEEDED, OperationState.FAILED, OperationState.CANCELED]
OPERATION_MOVES: dict[OperationState, list[OperationState]] = {
    OperationState.QUEUED: [OperationState.RUNNING, *_OUTCOMES],
    OperationState.RUNNING: _OUTCOMES,
    OperationState.SUCCEEDED: [],
    OperationState.FAILED: [],
    OperationState.CANCELED: [],
}
# A task whose host fails it goes back into the queue.
TASK_MOVES = OPERATION_MOVES | {OperationState.RUNNING: [OperationState.QUEUED, *_OUTCOMES]}

_MOVES_BY_KIND: dict[str, dict[Any, list[Any]]] = {
    "sandbox": SANDBOX_MOVES,
    "operation": OPERATION_MOVES,
    "evaluation": OPERATION_MOVES,
    "task": TASK_MOVES,
}
MOVES = [(kind, old, new) for kind, moves in _MOVES_BY_KIND.items() for old in moves for new in moves[old]]
