"""Empties the outboxes. Every API process does. Each webhook has a greenlet, so none waits for another."""

import ssl
import time
from contextlib import closing, suppress
from functools import cached_property

import gevent
import structlog
from gevent.pool import Pool
from redis import RedisError

from sandfarm_api.farm import Farm
from sandfarm_api.network.policies import sealer_of
from sandfarm_api.webhooks.receiver import REQUESTS_AT_ONCE, Receiver
from sandfarm_core.errors import SandfarmError
from sandfarm_core.network.reach import Reach
from sandfarm_core.network.surroundings import extra_roots, read_surroundings
from sandfarm_core.settings import DAY_S
from sandfarm_core.webhooks.store import Entry, Webhook

log = structlog.get_logger()

_POLL_S = 0.5
_WEBHOOKS_AT_ONCE = 256
_TURN_S = 10  # Then it queues again, behind those that have waited longer.
_LEASE_S = 60  # for a turn, its last round and a slow look-up
_SURROUNDINGS_KEPT_S = 60
_GIVE_UP_AFTER_S = DAY_S


class Courier:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._webhooks = farm.store.webhooks
        self._turns = Pool(_WEBHOOKS_AT_ONCE)
        self._reach: tuple[float, Reach] | None = None
        gevent.spawn(self._keep_claiming)

    def reach(self) -> Reach:
        if self._reach is None or time.monotonic() - self._reach[0] > _SURROUNDINGS_KEPT_S:
            settings, gateways = self._farm.settings, [host.gateway for host in self._farm.store.hosts.all()]
            self._reach = time.monotonic(), Reach(settings, read_surroundings(settings, gateways))
        return self._reach[1]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if roots := extra_roots(self._farm.settings):
            context.load_verify_locations(cadata=roots)
        return context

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
        ends_at, failures = time.monotonic() + _TURN_S, self._webhooks.status_of(webhook).failures
        try:
            if (secret := self._webhooks.secret_of(webhook, sealer_of(self._farm))) is None:
                raise SandfarmError("the farm's SANDFARM_SECRETS_KEY does not open its secret")
            receiver = Receiver(webhook.url, secret, self.reach(), self._tls, failures)
        except (OSError, SandfarmError) as error:
            return self._webhooks.settle(webhook, [], [], dict.fromkeys(self._due(webhook)[:1], str(error)))
        with closing(receiver):
            is_healthy = not failures  # One that is down gets one event at a time, until it takes one.
            while time.monotonic() < ends_at and (entries := self._due(webhook)[: None if is_healthy else 1]):
                errors = dict(zip(entries, Pool().map(receiver.post, entries), strict=True))
                delivered = [entry for entry, error in errors.items() if not error]
                self._webhooks.settle(webhook, delivered, [], {entry: why for entry, why in errors.items() if why})
                if not (is_healthy := bool(delivered)):
                    break
        return None

    def _due(self, webhook: Webhook) -> list[Entry]:
        """Drops those that are too old on the way."""
        now = self._farm.store.database.now()
        while True:
            entries = self._webhooks.due(webhook, now, REQUESTS_AT_ONCE)
            if not (stale := [entry for entry in entries if now - entry.happened_at > _GIVE_UP_AFTER_S * 1000]):
                return entries
            self._webhooks.settle(webhook, [], stale, {})
