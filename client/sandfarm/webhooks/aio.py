"""`client.webhooks`."""

from collections.abc import Sequence

from sandfarm.transport.aio import AsyncFeature
from sandfarm.transport.calls import Call, path_of, read_nothing, read_one, read_page
from sandfarm.webhooks.models import Webhook


class AsyncWebhooks(AsyncFeature):
    async def create(self, url: str, *, events: Sequence[str] = ()) -> Webhook:
        """`events` are types such as `job.ended`, or nouns such as `job`. Only this reply has the `secret`."""
        body = {"url": url, "events": [events] if isinstance(events, str) else [*events]}
        return await self._transport.send(Call("POST", "/v1/webhooks", read_one(Webhook), json=body, repeatable=False))

    async def get(self, webhook_id: str) -> Webhook:
        return await self._transport.send(Call("GET", path_of("webhooks", webhook_id), read_one(Webhook)))

    async def delete(self, webhook_id: str) -> None:
        await self._transport.send(Call("DELETE", path_of("webhooks", webhook_id), read_nothing, repeatable=False))

    async def list(self) -> list[Webhook]:
        """Newest first."""
        return await self._transport.collect(Call("GET", "/v1/webhooks", read_page(Webhook)))
