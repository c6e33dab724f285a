"""The asyncio client. It mirrors the blocking one, whose docstrings apply."""

from sandfarm.aio.client import AsyncClient
from sandfarm.aio.command import AsyncCommand
from sandfarm.aio.sandbox import AsyncSandbox

__all__ = ["AsyncClient", "AsyncCommand", "AsyncSandbox"]
