from sandfarm.aio.transport import AsyncTransport


class AsyncNetwork:
    def __init__(self, transport: AsyncTransport, sandbox_id: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id
