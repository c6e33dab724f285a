from sandfarm.aio.transport import AsyncTransport


class AsyncSecrets:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport
