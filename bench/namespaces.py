"""Two network namespaces, joined to each other and to nothing else: one for a farm, one for its "internet"."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sandfarm_workers.host import linux
from sandfarm_workers.host.programs import run


class Namespace(ExitStack):
    def __init__(self) -> None:
        super().__init__()

        def make() -> None:
            linux.unshare(linux.CLONE_NEWNET)
            self._fd = os.open(linux.OWN_NETWORK, os.O_RDONLY)

        linux.in_disposable_thread(make)
        self.callback(os.close, self._fd)
        self.ip("link set lo up")

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets, threads and processes that are made in this block stay in the namespace."""
        with open(linux.OWN_NETWORK) as home:
            linux.setns(self._fd)
            try:
                yield
            finally:
                linux.setns(home.fileno())

    def ip(self, *commands: str) -> None:
        with self.entered():
            run("ip", "-batch", "-", input="".join(f"{command}\n" for command in commands).encode())

    def join(self, address: str, other: "Namespace", *their_addresses: str, wire: str = "wire") -> None:
        self.ip(f"link add {wire} type veth peer name {wire} netns /proc/{os.getpid()}/fd/{other._fd}")
        for side, addresses in ((self, [address]), (other, their_addresses)):
            side.ip(*(f"address add {each}/24 dev {wire}" for each in addresses), f"link set {wire} up")
