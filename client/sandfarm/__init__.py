"""The Python client of Sandfarm.

with Client().create("base") as sandbox:
    print(sandbox.run("echo hello").stdout)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sandfarm.client.events import Event
from sandfarm.client.sync import Client
from sandfarm.commands.models import CommandResult, Output, Process
from sandfarm.commands.sync import Command
from sandfarm.errors import (
    AuthenticationError,
    InvalidRequest,
    NotFound,
    OperationFailed,
    QuotaExceeded,
    SandboxEnded,
    SandfarmError,
    Unavailable,
)
from sandfarm.evaluations.models import Evaluation, EvaluationIncomplete, HarnessResults, ProblemSet, SampleResult
from sandfarm.files.models import FileChange, FileEntry, Transfer
from sandfarm.fleet.models import BuiltIn, BuiltInPart, HostKind, Save, Stats
from sandfarm.interpreter.models import CodeContext, CodeError, CodeResult, Display
from sandfarm.jobs.models import Artifact, Artifacts, Job, JobFile, JobResult
from sandfarm.network.models import NetworkEntry, NetworkPolicy, Secret
from sandfarm.operations.models import Changes, Operation, Phase
from sandfarm.ports.models import Port, PortAccess
from sandfarm.registries.models import ImageImport, RegistryLogin
from sandfarm.sandboxes.models import SandboxInfo, Snapshot, Usage
from sandfarm.sandboxes.sync import Sandbox
from sandfarm.templates.models import Build, BuildFailed, BuildLine, TemplateInfo
from sandfarm.tenants.models import ApiKey, IssuedKey, Project
from sandfarm.volumes.models import Mount, Volume
from sandfarm.webhooks.models import Webhook

if TYPE_CHECKING:
    from sandfarm.client.aio import AsyncClient
    from sandfarm.commands.aio import AsyncCommand
    from sandfarm.sandboxes.aio import AsyncSandbox

__all__ = [
    "ApiKey",
    "Artifact",
    "Artifacts",
    "AsyncClient",
    "AsyncCommand",
    "AsyncSandbox",
    "AuthenticationError",
    "Build",
    "BuildFailed",
    "BuildLine",
    "BuiltIn",
    "BuiltInPart",
    "Changes",
    "Client",
    "CodeContext",
    "CodeError",
    "CodeResult",
    "Command",
    "CommandResult",
    "Display",
    "Evaluation",
    "EvaluationIncomplete",
    "Event",
    "FileChange",
    "FileEntry",
    "HarnessResults",
    "HostKind",
    "ImageImport",
    "InvalidRequest",
    "IssuedKey",
    "Job",
    "JobFile",
    "JobResult",
    "Mount",
    "NetworkEntry",
    "NetworkPolicy",
    "NotFound",
    "Operation",
    "OperationFailed",
    "Output",
    "Phase",
    "Port",
    "PortAccess",
    "ProblemSet",
    "Process",
    "Project",
    "QuotaExceeded",
    "RegistryLogin",
    "SampleResult",
    "Sandbox",
    "SandboxEnded",
    "SandboxInfo",
    "SandfarmError",
    "Save",
    "Secret",
    "Snapshot",
    "Stats",
    "TemplateInfo",
    "Transfer",
    "Unavailable",
    "Usage",
    "Volume",
    "Webhook",
]


_ASYNC_MODULES = {
    "AsyncClient": "sandfarm.client.aio",
    "AsyncCommand": "sandfarm.commands.aio",
    "AsyncSandbox": "sandfarm.sandboxes.aio",
}


def __getattr__(name: str) -> Any:
    if name in _ASYNC_MODULES:  # Programs that do not use asyncio should not wait for it to load.
        return getattr(import_module(_ASYNC_MODULES[name]), name)
    raise AttributeError(f"module 'sandfarm' has no attribute {name!r}")
