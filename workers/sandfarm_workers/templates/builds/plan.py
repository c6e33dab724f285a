"""Works out, without running anything, what a stage's steps will do and what its settings will be."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import msgspec

from sandfarm_core.records import MAX_ENV_BYTES, Template
from sandfarm_core.templates.builds import Stage
from sandfarm_core.templates.steps import Arg, Cmd, Copy, Entrypoint, Env, Healthcheck, Run, Shell, Step, User, Workdir
from sandfarm_core.templates.variables import PLATFORM_ARGS, Expander
from sandfarm_guest.protocol import PATH
from sandfarm_workers.templates.builds.actions import Action, Scope, copying, mounting
from sandfarm_workers.templates.builds.entry import DEFAULT_SHELL, Entry

_IMPLIED = {"PATH": PATH}  # The agent sets it.
_BUILT_IN_CWD = "/home/user"
_TITLE_CHARS = 200


class BuildFailed(Exception):
    """The build's own fault, which repeating it would not mend."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class PlannedStep:
    number: int
    title: str
    subject: str  # for a message about it
    actions: list[Action]  # Together they make a layer.
    is_forced: bool
    is_offline: bool


@dataclass(frozen=True)
class State:
    """What a stage starts with, and what it leaves to one that starts from it."""

    template: Template
    entry: Entry = field(default_factory=Entry)
    declared: Mapping[str, str] = field(default_factory=dict)  # by ARG


def plan_stage(
    start: State, stage: Stage, args: Mapping[str, str], secrets: Collection[str], expand: Expander, first_number: int
) -> tuple[list[PlannedStep], State]:
    base, entry, declared = start.template, start.entry, dict(start.declared)
    user, cwd, env, shell = base.user, base.cwd or _BUILT_IN_CWD, dict(base.env), base.shell
    planned, is_forced, is_offline, has_cmd = [], False, False, False

    def argv_of(command: str | list[str]) -> tuple[str, ...]:
        return (*(shell or DEFAULT_SHELL), command) if isinstance(command, str) else tuple(command)

    for number, step in enumerate(stage.steps, first_number):
        scope, actions = Scope(cwd, _IMPLIED | env | declared, stage.origins, secrets, expand), []
        subject = f"step {number} ({title_of(step)}){f' on line {step.line}' if step.line else ''}"
        try:
            match step:
                case Arg() if step.name in args:
                    declared[step.name] = args[step.name]
                case Arg() if step.default is not None:
                    declared[step.name] = scope.text(step.default)
                case Arg() if step.name in PLATFORM_ARGS:
                    declared[step.name] = PLATFORM_ARGS[step.name]
                case Env():  # Of an ARG and an ENV with one name, the later counts while the build lasts.
                    env |= {name: scope.text(value) for name, value in step.values.items()}
                    declared = {name: value for name, value in declared.items() if name not in step.values}
                case User():
                    user = scope.text(step.user) or "root"
                case Workdir():
                    cwd = scope.path(step.path)
                    actions = [Action("make_folder", {"path": cwd, "owner": user})]
                case Shell():
                    shell = step.command
                case Cmd():
                    entry, has_cmd = replace(entry, cmd=argv_of(step.command)), True
                case Entrypoint():
                    entry = replace(entry, entrypoint=argv_of(step.command), cmd=entry.cmd if has_cmd else ())
                case Healthcheck():
                    entry = replace(entry, check=argv_of(step.command), start_period_s=step.start_period)
                case Run():
                    actions, secret_env = mounting(step.mounts, scope)
                    as_user = scope.text(step.user) if step.user else user
                    options = {"command": argv_of(step.command), "user": as_user, "cwd": cwd, "env": env | declared}
                    actions.append(Action("run", options | {"secret_env": secret_env}))
                case Copy():
                    actions = copying(step, scope)
            require_room_for(env | declared)
        except ValueError as error:
            raise BuildFailed("step_failed", f"{subject} is not valid: {error}") from None
        is_forced |= step.force
        is_offline = step.offline if isinstance(step, Run) else is_offline  # The others need no new sandbox.
        planned.append(PlannedStep(number, title_of(step), subject, actions, is_forced, is_offline))
    # Lua would spoil an empty list.
    template = msgspec.structs.replace(base, user=user, cwd=cwd, env=env, shell=shell or None)
    return planned, State(template, entry, declared)


def require_room_for(env: dict[str, str]) -> None:
    if sum(len(f"{name}={value} ".encode()) for name, value in env.items()) > MAX_ENV_BYTES:
        raise ValueError(f"the variables take more than {MAX_ENV_BYTES} bytes")


def title_of(step: Step) -> str:
    """For the log. It shows no variable's value."""
    match step:
        case Arg():
            text = step.name
        case Env():
            text = " ".join(step.values)
        case User():
            text = step.user
        case Workdir():
            text = step.path
        case Copy():
            text = " ".join(
                [f"--from={step.origin}" if step.origin else "", *step.sources, *step.documents, step.target]
            )
        case _:
            text = step.command if isinstance(step.command, str) else shlex.join(step.command)
    title = " ".join([str(step.__struct_config__.tag), *text.split()])
    return title if len(title) <= _TITLE_CHARS else f"{title[: _TITLE_CHARS - 3]}..."
