"""This host's signs of life. They have a connection of their own, so that no amount of work can delay them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace
from redis import RedisError

from sandfarm_core.fleet.hosts import Hosts
from sandfarm_core.records import HostOffer
from sandfarm_core.redis.database import LEASE_S, Database
from sandfarm_core.settings import Settings
from sandfarm_workers.fleet.fence import Fence
from sandfarm_workers.host.leases import Leases


class Heartbeats:
    def __init__(
        self, settings: Settings, current_offer: Callable[[], HostOffer], leases: Leases, fence: Fence
    ) -> None:
        # One that is lost must be given up in time for the next to renew the leases.
        self._hosts = Hosts(Database(settings, max_connections=1, timeout_s=LEASE_S / 2))
        self._current_offer = current_offer
        self._leases = leases
        self._fence = fence
        self._sending = threading.Lock()
        self._is_leaving = False

    def send(self) -> None:
        with self._sending:
            offer = replace(self._current_offer(), is_leaving=self._is_leaving)
            sent_at = time.monotonic()
            self._hosts.heartbeat(offer, self._leases.held())
            self._fence.note_heartbeat(sent_at)

    def announce_leaving(self) -> None:
        """Ask for no more work, so that what this host hands back goes to another."""
        self._is_leaving = True
        with suppress(RedisError):
            self.send()
