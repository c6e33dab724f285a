"""Runs a template's start command and readiness check."""

from dataclasses import dataclass

from sandfarm_core.records import Startup, Template
from sandfarm_workers.agent import AgentCaller
from sandfarm_workers.machines import Machine


@dataclass(frozen=True)
class StartupPlan:
    """A template's start-up, with all that it depends on."""

    startup: Startup
    user: str
    cwd: str | None
    env: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, template: Template) -> "StartupPlan | None":
        env = tuple(sorted(template.env.items()))
        return cls(template.startup, template.user, template.cwd, env) if template.startup else None

    def run(self, agent: AgentCaller, machine: Machine) -> None:
        """Return once the machine is ready. Raises HostError."""
