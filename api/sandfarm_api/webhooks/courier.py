"""Empties the outboxes. Every API process does. Each webhook has a greenlet, so none waits for another."""

import ssl
import time
from contextlib import closing, suppress
from threading import Semaphore
from weakref import WeakValueDictionary

import gevent
import structlog
from gevent.pool import Pool
from redis import RedisError
from urllib3.util import Url, parse_url

from sandfarm_api.farm import Farm
from sandfarm_api.network.policies import sealer_of
from sandfarm_api.webhooks.receiver import Receiver, admit, endpoint_of
from sandfarm_core.errors import SandfarmError
from sandfarm_core.network.reach import Reach
from sandfarm_core.network.surroundings import extra_roots, read_surroundings
from sandfarm_core.settings import DAY_S
from sandfarm_core.webhooks.store import Entry, Miss, Webhook

log = structlog.get_logger()

_POLL_S = 0.5
_WEBHOOKS_AT_ONCE = 256
_REQUESTS_AT_ONCE = 16  # for each
_TURN_S = 10  # Then it queues again, behind those that have waited longer.
_LEASE_S = 60  # for a turn, its last round and a slow look-up
_SURROUNDINGS_KEPT_S = 60
_GIVE_UP_AFTER_S = DAY_S


class Courier:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._webhooks = farm.store.webhooks
        self._turns = Pool(_WEBHOOKS_AT_ONCE)
        self._known: tuple[float, Reach] | None = None
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self._looking_up = WeakValueDictionary[str, Semaphore]()
        gevent.spawn(self._keep_claiming)

    def admit(self, project: str, url: Url) -> list[str]:
        """All look-ups of this process share ten threads, so a project with slow names gets only one of them."""
        with self._looking_up.setdefault(project, Semaphore()):
            return admit(self._reach(), url)

    def _reach(self) -> Reach:
        if self._known is None or time.monotonic() - self._known[0] > _SURROUNDINGS_KEPT_S:
            settings, gateways = self._farm.settings, self._farm.store.hosts.gateways()
            self._known = time.monotonic(), Reach(settings, read_surroundings(settings, gateways))
        return self._known[1]

    def _tls(self, *, verifies: bool) -> ssl.SSLContext:
        if verifies not in self._contexts:
            context = ssl.create_default_context()
            if not verifies:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            elif roots := extra_roots(self._farm.settings):
                context.load_verify_locations(cadata=roots)
            self._contexts[verifies] = context
        return self._contexts[verifies]

    def _keep_claiming(self) -> None:
        while True:
            gevent.sleep(_POLL_S)
            self._turns.wait_available()
            with suppress(RedisError):
                for project, webhook_id in self._webhooks.claim(self._turns.free_count(), _LEASE_S):
                    self._turns.spawn(self._take_turn, project, webhook_id)

    def _take_turn(self, project: str, webhook_id: str) -> None:
        """After a failure of the farm's own, the lease runs out and another turn follows."""
        try:
            for webhook in self._webhooks.all(project):
                if webhook.id == webhook_id:
                    self._deliver(webhook)
            self._webhooks.release(project, webhook_id)
        except Exception as error:
            log.warning("a webhook's turn failed", webhook_id=webhook_id, exc_info=not isinstance(error, RedisError))

    def _deliver(self, webhook: Webhook) -> None:
        try:
            receiver = self._receiver_of(webhook)
        except (OSError, SandfarmError) as error:
            self._webhooks.settle(webhook, [], [], dict.fromkeys(self._due(webhook), Miss(str(error))))
            return
        with closing(receiver):
            ends_at = time.monotonic() + _TURN_S
            while time.monotonic() < ends_at and (entries := self._due(webhook)):
                misses = dict(zip(entries, Pool().map(receiver.post, entries), strict=True))
                delivered = [entry for entry, miss in misses.items() if not miss]
                self._webhooks.settle(webhook, delivered, [], {entry: miss for entry, miss in misses.items() if miss})
                if not delivered:
                    break

    def _receiver_of(self, webhook: Webhook) -> Receiver:
        if (secret := self._webhooks.secret_of(webhook, sealer_of(self._farm))) is None:
            raise SandfarmError("the farm's SANDFARM_SECRETS_KEY does not open its secret")
        url, reach = parse_url(webhook.url), self._reach()
        tls = self._tls(verifies=endpoint_of(url) not in reach.insecure)
        return Receiver(url, self.admit(webhook.project, url), reach, tls, secret)

    def _due(self, webhook: Webhook) -> list[Entry]:
        """Drops those that are too old on the way."""
        now = self._farm.store.database.now()
        while True:
            entries = self._webhooks.due(webhook, now, _REQUESTS_AT_ONCE)
            if not (stale := [entry for entry in entries if now - entry.happened_at > _GIVE_UP_AFTER_S * 1000]):
                return entries
            self._webhooks.settle(webhook, [], stale, {})
