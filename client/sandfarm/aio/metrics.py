"""What a sandbox uses. `sandfarm.metrics` describes the methods."""

from sandfarm.aio.transport import AsyncTransport
from sandfarm.metrics import Moment, Usage, history_call, latest_call


class AsyncMetrics:
    def __init__(self, transport: AsyncTransport, sandbox_id: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id

    async def latest(self) -> Usage | None:
        samples, _ = await self._transport.send(latest_call(self._sandbox_id))
        return samples[0] if samples else None

    async def history(self, *, start: Moment | None = None, end: Moment | None = None) -> list[Usage]:
        samples, _ = await self._transport.send(history_call(self._sandbox_id, start, end))
        return samples[::-1]
