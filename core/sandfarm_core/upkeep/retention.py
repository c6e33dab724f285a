"""Forgets what ended long ago. Each call returns whether there may be more."""

from sandfarm_core.redis.database import Database


class Retention:
    def __init__(self, database: Database) -> None:
        self._actions = database.actions(__package__, "retention_actions.lua")

    def forget_some_records(self, kept_s: float, evaluations_kept_s: float) -> bool:
        kept = {"retention_ms": kept_s * 1000, "evaluation_retention_ms": evaluations_kept_s * 1000}
        return bool(self._actions.run("forget_some", bool, **kept))

    def forget_next_problem_set(self, kept_s: float) -> bool:
        return bool(self._actions.run("forget_next_problem_set", bool, retention_ms=kept_s * 1000))
