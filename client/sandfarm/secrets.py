from sandfarm.transport import Transport


class Secrets:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
