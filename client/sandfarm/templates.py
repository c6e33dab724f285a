from sandfarm.transport import Transport


class Templates:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
