"""The interface of a back end."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from sandfarm_core.fleet.kinds import HostFacts
from sandfarm_core.records import Shape, Template
from sandfarm_core.settings import Settings
from sandfarm_core.states import Isolation
from sandfarm_workers.host.machine import HostFolder, Machine, Mount
from sandfarm_workers.machines.agent import AgentCaller
from sandfarm_workers.machines.startup import StartupPlan
from sandfarm_workers.machines.tools import interpreter_recipe, tools_recipe
from sandfarm_workers.storage.artifacts import Artifact, Artifacts

Volumes = Sequence[tuple[Mount, Path]]  # each with its image, whose folder `data` is what the sandbox sees


@dataclass(frozen=True)
class Blueprint:
    """All that tells one unclaimed machine from another."""

    release: str
    shape: Shape
    startup: StartupPlan | None = None

    @classmethod
    def of(cls, template: Template, shape: Shape) -> "Blueprint":
        return cls(template.release, shape, StartupPlan.of(template))


class Backend(ABC):
    """Starts, pauses, saves and restores machines. Removing one is the same for every back end: `Machine.destroy`."""

    isolation: ClassVar[Isolation]
    host_kind = ""  # Hosts of one kind can load each other's memory snapshots.
    host_facts: HostFacts | None = None  # that kind, in words

    def __init__(self, settings: Settings, host: HostFolder, artifacts: Artifacts, edition: str = "") -> None:
        self._settings = settings
        self._host = host
        self._artifacts = artifacts
        self.cache = artifacts.cache
        self.agent = AgentCaller(self.isolation, settings.time_scale)
        self._take_edition(edition)

    def of_edition(self, edition: str) -> Self:
        """A copy with another kernel and other tools. Make it the `latest`, and all new machines get those.

        A start that is under way stays with its own copy: memory from one edition would be corrupt beside the tools of
        another.
        """
        other = copy.copy(self)
        other._take_edition(edition)
        return other

    def _take_edition(self, edition: str, kernel: Artifact | None = None) -> None:
        mirror = self._settings.debian_mirror
        recipe = tools_recipe(self._artifacts, mirror, kernel, edition)
        self._tools_key, self._tools = recipe.key, self._artifacts.get(recipe)
        self.system_keys = {
            "tools": interpreter_recipe(mirror).of_edition(edition).key
        }  # of what has Debian's packages
        self.edition = edition
        self.latest: Backend = self

    def prepare(self, blueprint: Blueprint) -> None:
        """Do the slow part of a start ahead of it."""
        self.latest._prepare(blueprint)

    @abstractmethod
    def _prepare(self, blueprint: Blueprint) -> Callable[[Machine], None]:
        """Fetch or make all that a start needs, which is slow only the first time.

        Returns the function that starts a machine. When that returns, the agent answers on the machine's
        `agent_socket`, the clock is right, the random generator is fresh, and the limits are in force.
        """

    @abstractmethod
    def pause(self, machine: Machine) -> None:
        """Stop all that runs in a machine. May be repeated."""

    @abstractmethod
    def halt(self, machine: Machine) -> None:
        """Like `pause`, but at once, and without letting it write anything more. It cannot be saved so."""

    @abstractmethod
    def disk_faults(self, machine: Machine) -> int:
        """How often its file system has found that a write to its disk failed."""

    def unflushed_bytes(self, machine: Machine) -> int:
        """What it will write to the host's disk even if it is halted."""
        return 0

    def loses_processes(self, machine: Machine) -> bool:
        """Whether a save would end processes that its owner may expect to find again."""
        return False

    @abstractmethod
    def resume(self, machine: Machine) -> None:
        """Let a paused or restored machine run, with the right clock and a fresh random generator. May be repeated."""

    @abstractmethod
    def save(self, machine: Machine, shape: Shape, folder: Path, *, memory: bool) -> str:
        """Write a paused machine's state into `folder`. Returns the kind of host that can load its memory."""

    def complete_save(self, machine: Machine, folder: Path) -> None:  # noqa: B027
        """Do to what `save` wrote whatever can wait until the machine runs again."""

    @abstractmethod
    def _prepare_restore(self, blueprint: Blueprint, saved: Path, *, memory: bool) -> Callable[[Machine], None]:
        """Like `_prepare`, for what `save` wrote. No start-up is run, and processes stay frozen until `resume`."""

    def may_start_slowly(self, blueprint: Blueprint) -> bool:
        """Whether its start can wait for something other than this host, such as a user's readiness check."""
        return blueprint.startup is not None

    def warm_up(self, machine: Machine) -> None:  # noqa: B027
        """Use a pooled machine's wait to make its first command quicker."""

    def flush_volumes(self, machine: Machine) -> None:  # noqa: B027
        """Make the images of a paused machine's volumes fit to be copied. Raises HostError if writes were lost."""

    def restore(
        self, blueprint: Blueprint, fetch: Callable[[], Path], *, memory: bool, volumes: Volumes = ()
    ) -> Machine:
        """With `memory`, the volumes must be those that it was saved with, byte for byte."""
        return self._launch(lambda: self.latest._prepare_restore(blueprint, fetch(), memory=memory), volumes)

    def start(self, blueprint: Blueprint, volumes: Volumes = ()) -> Machine:
        return self._launch(lambda: self.latest._prepare(blueprint), volumes)

    def _launch(self, prepare: Callable[[], Callable[[Machine], None]], volumes: Volumes) -> Machine:
        with self.cache.holding() as folders:
            start = prepare()
            machine = self._host.new_machine()
            try:
                machine.pin(folders)
                machine.add_volumes(volumes)
                pinned = len(folders)
                start(machine)
                if len(folders) > pinned:
                    machine.pin(folders)
            except BaseException:
                machine.destroy()
                raise
        return machine
