"""What `client.stats` takes and returns."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

Scope = Literal["project", "fleet"]


@dataclass(frozen=True)
class Stats:
    """Numbers of records by state. That of a final state is a total that only rises."""

    scope: Scope
    project: str
    read_at: datetime
    has_scheduler: bool
    sandboxes: dict[str, int]
    operations: dict[str, int]
    jobs: dict[str, int]
    builds: dict[str, int]
    evaluations: dict[str, int]
    capacity: dict[str, int] | None  # only for the fleet
    history: list[dict[str, Any]]
    job_outcomes: dict[str, int] = field(default_factory=dict)
    evaluation_outcomes: dict[str, int] = field(default_factory=dict)
