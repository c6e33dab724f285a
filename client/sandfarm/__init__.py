"""The Python client of Sandfarm.

with Client().create("base") as sandbox:
    print(sandbox.run("echo hello").stdout)
"""

from typing import TYPE_CHECKING, Any

from sandfarm.client import Client
from sandfarm.code_models import CodeContext, CodeError, CodeResult, Display
from sandfarm.command import Command
from sandfarm.errors import (
    AuthenticationError,
    EvaluationIncomplete,
    InvalidRequest,
    NotFound,
    OperationFailed,
    QuotaExceeded,
    SandboxEnded,
    SandfarmError,
    Unavailable,
)
from sandfarm.evaluation_models import Evaluation, ProblemSet, SampleResult
from sandfarm.file_models import FileChange, Transfer
from sandfarm.job_models import Artifact, Artifacts, Job, JobFile, JobResult
from sandfarm.metrics import Usage
from sandfarm.models import CommandResult, Event, FileEntry, Operation, Output, Phase, Process, SandboxInfo, Snapshot
from sandfarm.network_calls import NetworkEntry, NetworkPolicy, Secret
from sandfarm.polling import Changes, Stats
from sandfarm.port_calls import Port, PortAccess
from sandfarm.project_calls import ApiKey, IssuedKey, Project
from sandfarm.sandbox import Sandbox
from sandfarm.template_models import Build, BuildFailed, BuildLine, TemplateInfo

if TYPE_CHECKING:
    from sandfarm.aio import AsyncClient, AsyncCommand, AsyncSandbox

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
    "InvalidRequest",
    "IssuedKey",
    "Job",
    "JobFile",
    "JobResult",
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
    "SampleResult",
    "Sandbox",
    "SandboxEnded",
    "SandboxInfo",
    "SandfarmError",
    "Secret",
    "Snapshot",
    "Stats",
    "TemplateInfo",
    "Transfer",
    "Unavailable",
    "Usage",
]


def __getattr__(name: str) -> Any:
    if name.startswith("Async"):  # Programs that do not use asyncio should not wait for it to load.
        from sandfarm import aio

        return getattr(aio, name)
    raise AttributeError(f"module 'sandfarm' has no attribute {name!r}")
