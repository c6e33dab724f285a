"""A host's part in updates of what is built in: one host builds a new edition, and then every host moves to it."""

import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import structlog
from redis import RedisError

from sandfarm_core.errors import cause_of
from sandfarm_core.records import BASE_TEMPLATE
from sandfarm_core.sandboxes.shapes import choose_shape
from sandfarm_core.settings import Settings
from sandfarm_core.states import Isolation
from sandfarm_core.store import Store
from sandfarm_core.templates.editions import EditionState
from sandfarm_workers.images import debian
from sandfarm_workers.machines.backends.base import Backend, Blueprint
from sandfarm_workers.storage.artifacts import Artifacts, folder_of
from sandfarm_workers.templates.builtin.recipes import built_in_recipes, built_in_template

log = structlog.get_logger()

LOOK_EVERY_S = 10
_DATE_EVERY_S = 600  # Some templates are built only when first used.
_RETRY_AFTER_S = 60
_SQUASHFS_TIME = struct.Struct("<8xI")  # in its superblock


def edition_at_start(store: Store, remembered: Path | None = None) -> str:
    """A host goes on with the one that it had, so it needs no Redis for that, and tries a newer one as ever."""
    if remembered and remembered.exists():
        return remembered.read_text()
    try:
        return store.templates.editions.state().edition
    except RedisError:
        return ""


@dataclass(eq=False)
class BuiltInUpdates:
    _settings: Settings
    _host_id: str
    _remembered: Path
    _store: Store
    _artifacts: Artifacts
    _backend: Backend
    _after_moving: Callable[[], None]

    def __post_init__(self) -> None:
        self._editions = self._store.templates.editions
        self._working = threading.Thread()
        self._rests_until = self._dates_due_at = 0.0
        self._built_at: dict[str, int] = {}  # by the key of an artifact
        self._settled = self._backend.latest.edition
        if not self._remembered.exists():  # Otherwise that is where the edition came from.
            self._settle_on(self._settled)

    def _settle_on(self, edition: str) -> None:
        (draft := self._remembered.with_suffix(".new")).write_text(edition)
        draft.replace(self._remembered)
        self._settled = edition

    def _catch_up(self) -> None:
        if (edition := self._editions.state().edition) != self._settled:
            self._backend.latest = self._tried(edition)
            self._after_moving()
            self._settle_on(edition)
            self._dates_due_at = 0
            log.info("moved to a new edition of what is built in", edition=edition)

    def look_after(self) -> None:
        """A build takes minutes, which a worker that is told to stop must not wait for."""
        if self._working.is_alive() or time.monotonic() < self._rests_until:
            return
        state = self._editions.state()
        if state.wanted or state.edition != self._settled or time.monotonic() >= self._dates_due_at:
            self._working = threading.Thread(target=self._work, args=(state,), name="updates", daemon=True)
            self._working.start()

    def _work(self, state: EditionState) -> None:
        try:
            if state.wanted and not self._editions.is_being_built():
                self._build_if_first(state.wanted)
            self._catch_up()
            if time.monotonic() >= self._dates_due_at:
                releases = {template.name: template.release for template in self._store.templates.all()}
                self._editions.note_dates(self._backend.latest.edition, self._dates(self._backend.latest, releases))
                self._dates_due_at = time.monotonic() + _DATE_EVERY_S
        except Exception:
            log.exception("this host could not keep up with what is built in, and will try again")
            self._rests_until = time.monotonic() + _RETRY_AFTER_S

    def _build_if_first(self, edition: str) -> None:
        with self._editions.turn_to_build():
            if self._editions.state().wanted != edition:
                return
            # Only a host of microVMs can find out whether the new kernel boots.
            if self._backend.isolation is Isolation.CONTAINER and any(host.kind for host in self._store.hosts.fresh()):
                return
            try:
                self._build(edition)
            except RedisError:
                raise
            except Exception as error:
                log.exception("a new edition of what is built in could not be made", edition=edition)
                self._editions.fail(edition, f"host {self._host_id} could not build it: {cause_of(error)}")

    def _build(self, edition: str) -> None:
        """Templates that nobody has used yet are left for their first use, as ever."""
        recipes = built_in_recipes(self._settings.debian_mirror, edition)
        backend = self._tried(edition)  # first, so that one that cannot boot leaves little in the store
        for template in self._store.templates.all():
            if template.name in recipes and self._date_of(template.release):
                self._artifacts.stored(recipes[template.name])
        dates = self._dates(backend, {name: recipe.key for name, recipe in recipes.items()})
        self._editions.publish(edition, [built_in_template(name, recipe) for name, recipe in recipes.items()], dates)

    def _tried(self, edition: str) -> Backend:
        """The back end of that edition, once a machine of it has run a command here."""
        backend = self._backend.of_edition(edition)
        base = self._store.templates.find(BASE_TEMPLATE)
        if base is None or not base.release.endswith(edition):  # It is not published yet.
            base = built_in_template(BASE_TEMPLATE, built_in_recipes("", edition)[BASE_TEMPLATE])
        machine = backend.start(Blueprint.of(base, choose_shape(self._settings)))
        try:
            backend.agent.run(machine, "true")
        finally:
            machine.destroy()
        return backend

    def _dates(self, backend: Backend, releases: dict[str, str]) -> dict[str, int]:
        dates = {name: date for name, key in (backend.system_keys | releases).items() if (date := self._date_of(key))}
        for name, recipe in built_in_recipes("").items():
            if recipe.base and name in dates:  # Its packages are those of `base`, whenever it was made from that.
                dates[name] = min(dates[name], dates.get(BASE_TEMPLATE, dates[name]))
        return dates

    def _date_of(self, key: str) -> int | None:
        """Its image says when it was built, even if an earlier release built it. None if nobody has."""
        if key not in self._built_at and (stored := self._artifacts.chunks.find(folder_of(key))):
            ((_, start),) = stored.read(stored.manifest.files[debian.IMAGE].chunks[:1])
            self._built_at[key] = 1000 * _SQUASHFS_TIME.unpack_from(start)[0]
        return self._built_at.get(key)
