"""The interface of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from sandfarm_core.records import Shape, Template
from sandfarm_core.settings import Settings
from sandfarm_core.states import Isolation
from sandfarm_workers.agent import AgentCaller
from sandfarm_workers.machines import HostFolder, Machine
from sandfarm_workers.templates.artifacts import Artifacts
from sandfarm_workers.templates.startup import StartupPlan
from sandfarm_workers.templates.tools import tools_recipe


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
    """Starts machines. Removing one is the same for every back end: `Machine.destroy`."""

    isolation: ClassVar[Isolation]

    def __init__(self, settings: Settings, host: HostFolder, artifacts: Artifacts) -> None:
        self._settings = settings
        self._host = host
        self._artifacts = artifacts
        self._tools = artifacts.get(tools_recipe(artifacts, settings.debian_mirror))
        self.agent = AgentCaller(self.isolation, settings.time_scale)

    @abstractmethod
    def prepare(self, blueprint: Blueprint) -> Callable[[Machine], None]:
        """Fetch or make all that a start needs, which is slow only the first time.

        Returns the function that starts a machine. When that returns, the agent answers on the machine's
        `agent_socket`, the clock is right, the random generator is fresh, and the limits are in force.
        """

    def start(self, blueprint: Blueprint) -> Machine:
        return self._launch(lambda: self.prepare(blueprint))

    def _launch(self, prepare: Callable[[], Callable[[Machine], None]]) -> Machine:
        with self._artifacts.cache.holding() as folders:
            start = prepare()
            machine = self._host.new_machine()
            try:
                machine.pin(folders)
                start(machine)
            except BaseException:
                machine.destroy()
                raise
        return machine
