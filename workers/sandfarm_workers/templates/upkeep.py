"""Keeps a host's templates in order: the warm pool's standing orders, the cache's budget, the store's garbage."""

import time
from dataclasses import dataclass

import structlog

from sandfarm_core.records import BASE_TEMPLATE
from sandfarm_core.sandboxes.shapes import choose_shape
from sandfarm_core.settings import Settings
from sandfarm_core.states import Isolation
from sandfarm_core.store import Store
from sandfarm_workers.host.disk_room import DiskRoom
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.machines.backends.base import Backend, Blueprint
from sandfarm_workers.machines.pool import WarmPool
from sandfarm_workers.templates.builtin.recipes import built_in_recipes, built_in_template

log = structlog.get_logger()

_SWEEP_EVERY_S = 600
_POOL_REGROWS_AFTER_S = 30


@dataclass(eq=False)
class TemplateUpkeep:
    _settings: Settings
    _host: HostFolder
    _store: Store
    _room: DiskRoom
    _backend: Backend
    _pool: WarmPool

    def __post_init__(self) -> None:
        self._built_in: dict[Blueprint, int] = {}
        self._pool_limited_at = self._sweep_at = 0.0

    def announce_built_in(self) -> None:
        """`base` is made ready before it is announced. The others are built when first asked for.

        It is called again when the host has moved to a new edition.
        """
        templates = self._store.templates
        recipes = built_in_recipes(self._settings.debian_mirror, self._backend.latest.edition)
        base = templates.find(BASE_TEMPLATE) or built_in_template(BASE_TEMPLATE, recipes[BASE_TEMPLATE])
        blueprint = Blueprint.of(base, choose_shape(self._settings))
        self._backend.prepare(blueprint)
        for name, recipe in recipes.items():
            templates.add_if_absent(built_in_template(name, recipe))
        for outdated in self._built_in:
            self._pool.forget(outdated)
        self._built_in = {blueprint: self._settings.pool_size}
        self._pool.keep_warm(self._built_in)
        self._pool.renew()

    def look_after(self) -> None:
        """Called every second, in a thread of its own."""
        self._fit_cache()
        self._renew_standing_pools()
        if time.monotonic() >= self._sweep_at:
            self._sweep()

    def _sweep(self) -> None:
        stored, self._sweep_at = self._store.templates.objects, time.monotonic() + _SWEEP_EVERY_S / 10
        if stored.take_turn_to_sweep(_SWEEP_EVERY_S) and (count := stored.sweep(self._settings.retention_s)):
            log.info("unused releases, steps and contexts are being removed", count=count)

    def _renew_standing_pools(self) -> None:
        sizes = dict(self._built_in)
        for tag in sorted(self._store.templates.tags.with_pools(), key=lambda tag: -(tag.updated_at or 0)):
            if tag.template.needs_microvm and self._backend.isolation is not Isolation.MICROVM:
                continue
            blueprint = Blueprint.of(tag.template, tag.shape or choose_shape(self._settings))
            sizes[blueprint] = max(sizes.get(blueprint, 0), tag.pool_size or 0)
        self._pool.keep_warm(sizes)

    def _fit_cache(self) -> None:
        """Warm machines pin their releases, so the pool shrinks when nothing else can go, and regrows slowly."""
        budget_bytes = self._settings.cache_budget_mib << 20
        usage = self._backend.cache.shrink_to(budget_bytes, self._host.pinned)
        if (lacking := 2 * self._room.floor_bytes - self._room.free_bytes()) > 0:  # Running sandboxes go first.
            self._backend.cache.shrink_to(usage.total_bytes - lacking, self._host.pinned)
        if usage.lasting_bytes > budget_bytes:
            self._pool.limit_to(max(0, len(self._pool) - 1))
            self._pool_limited_at = time.monotonic()
        elif time.monotonic() - self._pool_limited_at > _POOL_REGROWS_AFTER_S:
            self._pool.limit_to(self._pool.limit + 1)
            self._pool_limited_at = time.monotonic()
