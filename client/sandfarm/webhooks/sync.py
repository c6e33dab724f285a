# Generated from aio.py by client/generate_sync.py. Change that file, not this one.
"""`client.webhooks`."""

from collections.abc import Sequence

from sandfarm.transport.calls import Call, path_of, read_nothing, read_one, read_page
from sandfarm.transport.sync import Feature
from sandfarm.webhooks.models import Webhook


class Webhooks(Feature):
    def create(self, url: str, *, events: Sequence[str] = ()) -> Webhook:
        """`events` are types such as `job.ended`, or nouns such as `job`. Only this reply has the `secret`."""
        body = {"url": url, "events": [events] if isinstance(events, str) else [*events]}
        return self._transport.send(Call("POST", "/v1/webhooks", read_one(Webhook), json=body, repeatable=False))

    def get(self, webhook_id: str) -> Webhook:
        return self._transport.send(Call("GET", path_of("webhooks", webhook_id), read_one(Webhook)))

    def delete(self, webhook_id: str) -> None:
        self._transport.send(Call("DELETE", path_of("webhooks", webhook_id), read_nothing, repeatable=False))

    def list(self) -> list[Webhook]:
        """Newest first."""
        return self._transport.collect(Call("GET", "/v1/webhooks", read_page(Webhook)))
