from sandfarm.aio.transport import AsyncTransport


class AsyncTemplates:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport
