"""The lease that picks one scheduler among many, and what that one has to do.

sf:scheduler-lease   string  the scheduler in charge, for seconds
"""

from msgspec import Struct

from sandfarm_core.records import new_id
from sandfarm_core.redis.database import Database


class Agenda(Struct, frozen=True):
    """Only the leader's has more than the time."""

    now: int
    is_leader: bool
    first: dict[str, float]  # the earliest time in each sorted set of times that is not empty, by its key
    has_drains: bool = False
    has_queues: bool = False


class Leadership:
    def __init__(self, database: Database, lease_s: int) -> None:
        self._actions = database.actions(__package__, "leadership_actions.lua")
        self._id = new_id("scheduler")
        self._lease_ms = lease_s * 1000

    def survey(self) -> Agenda:
        """Take the lease or keep it, if possible."""
        return self._actions.must("survey", Agenda, id=self._id, lease_ms=self._lease_ms)

    def resign(self) -> None:
        self._actions.run("resign", bool, id=self._id)
