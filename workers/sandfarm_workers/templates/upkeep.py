"""Keeps a host's templates in order: the warm pool's standing orders, the cache's budget, the store's garbage."""

from sandfarm_core.objects import ObjectStore
from sandfarm_core.records import BASE_TEMPLATE, Template
from sandfarm_core.settings import Settings
from sandfarm_core.shapes import choose_shape
from sandfarm_core.store import Store
from sandfarm_workers.backends.base import Backend, Blueprint
from sandfarm_workers.machines import HostFolder
from sandfarm_workers.pool import WarmPool
from sandfarm_workers.templates.artifacts import Artifacts
from sandfarm_workers.templates.base import built_in_recipes


class TemplateUpkeep:
    def __init__(
        self,
        settings: Settings,
        host: HostFolder,
        store: Store,
        objects: ObjectStore,
        artifacts: Artifacts,
        backend: Backend,
        pool: WarmPool,
    ) -> None:
        self._settings = settings
        self._store = store
        self._backend = backend
        self._pool = pool

    def announce_built_in(self) -> None:
        """`base` is made ready before it is announced. The others are built when first asked for."""
        recipes, templates = built_in_recipes(self._settings.debian_mirror), self._store.templates
        base = templates.find(BASE_TEMPLATE) or Template(name=BASE_TEMPLATE, release=recipes[BASE_TEMPLATE].key)
        blueprint = Blueprint.of(base, choose_shape(self._settings))
        self._backend.prepare(blueprint)
        for name, recipe in recipes.items():
            templates.add_if_absent(Template(name=name, release=recipe.key))
        self._pool.keep_warm([blueprint])

    def look_after(self) -> None:
        """Called every second, in a thread of its own."""
