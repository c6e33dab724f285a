"""The stored fields that only the store itself reads. With those of `records.py`, they are all that it may store.

Python decodes records without them, so none reaches a client or a backup. `counted` is the state under which
`counters.lua` has counted a record, and `charged` names the quotas for which `usage.lua` has.
"""

from msgspec import Struct

from sandfarm_core.records import Evaluation, Failure, Host, Operation, Sandbox, Task, Template
from sandfarm_core.states import Isolation, OperationKind, OperationState, SandboxState


class HostFailure(Struct, frozen=True):
    at: int
    cause: str


class StoredSandbox(Sandbox, frozen=True, kw_only=True):
    counted: SandboxState | None = None
    charged: str | None = None
    bound_to: Isolation | None = None  # that of the volumes which it mounts
    volume_host: str | None = None  # It stored one of them, and likely has a copy.
    queue_timeout_ms: int | None = None  # of its latest start
    failed_on: dict[str, HostFailure] | None = None  # by host, until the start is over
    starts_cold: bool = False  # It counts against its host's `max_cold_starts`.
    remaining_s: float | None = None  # of its lifetime, when a drain suspended it
    move_tried_on: str | None = None  # the host whose drain last tried to move it
    move_again_at: int | None = None
    expiry_tried: OperationKind | None = None  # what was begun when its lifetime ran out
    failed_rests: int = 0  # how often that has failed
    unattended_since: int | None = None  # From then on, only a command has kept it from its rest.
    awaits_upload: bool = False  # It is a fork of a state that is still being uploaded.
    failed_checkpoints: int = 0  # in a row
    is_recovering: bool = False  # `saved` is its checkpoint, since its host was lost.
    is_shown_paused: bool = False  # Webhooks have been told so, although its state is `running`.


class StoredOperation(Operation, frozen=True, kw_only=True):
    counted: OperationState | None = None
    stops_clock: bool = False  # This pause keeps the sandbox as long as a suspend would.
    void_attempt: int | None = None  # the last one on a host that failed it
    claimant: str | None = None  # the call that made the latest claim
    leased_until: int | None = None  # No other claim is granted before then. Its worker's heartbeats put it off.
    versions: str = ""  # `;SEQ PHASES ATTEMPT HOST` for each time that it was saved before its end
    has_log: bool = False  # Release 0.1 has saved it, and so has begun a list of its versions.


class StoredTask(Task, frozen=True, kw_only=True):
    counted: OperationState | None = None
    charged: str | None = None
    bound_to: Isolation | None = None  # that of the volumes which it mounts
    volume_host: str | None = None  # It stored one of them, and likely has a copy.
    position: int  # in its project's queue, among those of its priority
    failed_on: dict[str, HostFailure] | None = None  # by host
    is_import: bool = False  # a build that pulls an image for those who wait for it
    is_ahead: bool = False  # an import for which nothing waits


class StoredEvaluation(Evaluation, frozen=True, kw_only=True):
    counted: OperationState | None = None
    is_canceled: bool = False


class StoredHost(Host, frozen=True, kw_only=True):
    strikes: int = 0  # failures in a row at work that another host then did
    struck_at: int | None = None
    stock_digest: str = ""  # of its entry in `sf:host-stock`


class IdempotentRequest(Struct, frozen=True):
    fingerprint: str
    made: str | list[str]  # ids


class BuildOutcome(Struct, frozen=True):
    template: Template | None = None
    failure: Failure | None = None
