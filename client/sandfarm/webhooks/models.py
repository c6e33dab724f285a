"""What `client.webhooks` returns."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Webhook:
    id: str
    url: str
    events: list[str]  # none stands for all
    created_at: datetime
    waiting: int
    delivered: int
    dropped: int  # as too old or too many
    is_failing: bool
    delivered_at: datetime | None
    failed_at: datetime | None
    last_error: str | None
    secret: str | None = field(default=None, repr=False)  # only when it has just been made
