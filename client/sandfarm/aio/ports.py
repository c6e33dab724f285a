from sandfarm.aio.transport import AsyncTransport


class AsyncPorts:
    def __init__(self, transport: AsyncTransport, sandbox_id: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id
