"""The warm pool: started machines that have never run user code, waiting to be claimed."""

import threading
import time
from collections.abc import Callable
from itertools import zip_longest

import structlog

from sandfarm_core.settings import Settings
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.machines.backends.base import Backend, Blueprint

log = structlog.get_logger()

_DEMAND_LASTS_S = 600
_RETRY_AFTER_S = 30
_MAX_STARTING_UP = 4
# A sandbox's first command follows at once on its claim, and should not compete with the refill.
_REFILL_DELAY_S = 0.1


class WarmPool:
    """Keeps a standing number of machines for some blueprints, and `pool_size` for others asked for lately.

    It holds at most `pool_budget` machines, and only memory that no sandbox has.
    """

    def __init__(self, settings: Settings, backend: Backend, spare_memory_mib: Callable[[], int]) -> None:
        self._settings = settings
        self._backend = backend
        self._spare_memory_mib = spare_memory_mib
        self._lock = threading.Lock()
        self._ready: list[tuple[Blueprint, Machine]] = []
        self._standing: dict[Blueprint, int] = {}
        self.limit = settings.pool_budget
        self._asked_at: dict[Blueprint, float] = {}
        self._failed_at: dict[Blueprint, float] = {}
        self._starting_up: set[Blueprint] = set()
        self._changed = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_filled, name="pool", daemon=True)

    def __len__(self) -> int:
        return len(self._ready)

    def blueprints(self) -> list[Blueprint]:
        """One for each machine that is ready."""
        with self._lock:
            return [blueprint for blueprint, _ in self._ready]

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._changed.set()
        self._thread.join()
        self._shrink_to([])

    def keep_warm(self, sizes: dict[Blueprint, int]) -> None:
        """Where the budget is short, earlier blueprints go first."""
        self._standing = sizes

    def limit_to(self, machines: int) -> None:
        self.limit = min(machines, self._settings.pool_budget)
        self._changed.set()

    def review(self) -> None:
        """Catch up with demand that has lapsed, memory that was freed and machines that have died."""
        self._changed.set()

    def take(self, blueprint: Blueprint) -> Machine | None:
        with self._lock:
            self._asked_at[blueprint] = time.monotonic()
            entry = next((entry for entry in self._ready if entry[0] == blueprint), None)
            if entry:
                self._ready.remove(entry)
        self._changed.set()
        return entry[1] if entry else None

    def forget(self, blueprint: Blueprint) -> None:
        """It was asked for, but will not be again."""
        with self._lock:
            self._asked_at.pop(blueprint, None)

    def renew(self) -> None:
        """Replace every machine, since the back end now starts newer ones."""
        self._shrink_to([])
        self._changed.set()

    def give_way(self) -> None:
        """Free the memory that sandboxes have come to need."""
        self._shrink_to(self._wanted())

    def _wanted(self) -> list[Blueprint]:
        """One entry for each machine that there should be, the most useful first."""
        with self._lock:
            now = time.monotonic()
            self._asked_at = {key: at for key, at in self._asked_at.items() if now - at < _DEMAND_LASTS_S}
            recent = sorted(self._asked_at, key=self._asked_at.__getitem__, reverse=True)
        standing = self._standing
        # The two kinds take turns, so that neither many standing orders nor many passing ones take all the room.
        standing_first = dict.fromkeys([*(key for key in recent if key in standing), *standing])
        pairs = zip_longest(standing_first, (key for key in recent if key not in standing))
        sizes = {key: standing.get(key, self._settings.pool_size) for pair in pairs for key in pair if key}
        wanted, memory_mib = list[Blueprint](), self._spare_memory_mib()
        for turn in range(max(sizes.values(), default=0)):
            for blueprint, size in sizes.items():
                if len(wanted) >= self.limit:
                    return wanted
                if turn < size and blueprint.shape.memory_mib <= memory_mib:
                    memory_mib -= blueprint.shape.memory_mib
                    wanted.append(blueprint)
        return wanted

    def _shrink_to(self, wanted: list[Blueprint]) -> list[Blueprint]:
        """Remove the machines that are not wanted or have died. Returns what is then lacking."""
        lacking, surplus = list(wanted), []
        with self._lock:
            for blueprint, machine in list(self._ready):
                if blueprint in lacking and machine.is_alive():
                    lacking.remove(blueprint)
                else:
                    self._ready.remove((blueprint, machine))
                    surplus.append(machine)
        for machine in surplus:
            machine.destroy()
        return lacking

    def _keep_filled(self) -> None:
        while not self._stopping.is_set():
            try:
                if self._add_one():
                    continue
            except Exception:
                log.exception("the warm pool could not be reviewed")
            self._changed.wait()
            self._changed.clear()
            self._stopping.wait(_REFILL_DELAY_S)

    def _add_one(self) -> bool:
        now = time.monotonic()
        with self._lock:
            self._failed_at = {key: at for key, at in self._failed_at.items() if now - at < _RETRY_AFTER_S}
        for blueprint in self._shrink_to(self._wanted()):
            if blueprint in self._failed_at or blueprint in self._starting_up:
                continue
            if not self._backend.may_start_slowly(blueprint):
                self._add(blueprint)
                return True
            if len(self._starting_up) < _MAX_STARTING_UP:  # It must not hold up the others.
                self._starting_up.add(blueprint)
                threading.Thread(target=self._add, args=(blueprint,), name="pool start-up", daemon=True).start()
        return False

    def _add(self, blueprint: Blueprint) -> None:
        try:
            edition = self._backend.latest.edition
            machine = self._backend.start(blueprint)
            self._backend.warm_up(machine)
            with self._lock:
                self._ready.append((blueprint, machine))
            if self._stopping.is_set() or edition != self._backend.latest.edition:
                self._shrink_to([])
        except Exception:
            log.exception("the warm pool could not start a machine")
            with self._lock:
                self._failed_at[blueprint] = time.monotonic()
        finally:
            self._starting_up.discard(blueprint)
            self._changed.set()
