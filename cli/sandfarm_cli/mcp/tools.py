"""The tools. Their docstrings and the descriptions of their arguments are what the model reads."""

import asyncio
import base64
import codecs
from contextlib import aclosing, suppress
from typing import Annotated, Literal

import anyio
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult
from pydantic import Field

from sandfarm import AsyncSandbox, SandfarmError
from sandfarm_cli.mcp import content
from sandfarm_cli.mcp.content import MAX_IMAGE_BYTES, MAX_TEXT_CHARS, Content, Excerpt
from sandfarm_cli.mcp.sandboxes import Sandboxes

Name = Annotated[str, Field(max_length=64, description="Another name gives a separate sandbox, made on first use.")]
Timeout = Annotated[float, Field(gt=0, le=3600, description="Seconds after which it is stopped.")]
_DEFAULT = "default"
_TIMEOUT_S = 50  # Many clients give up on a call after a minute.
_KILL_WAIT_S = 1


class Tools:
    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes

    async def run_command(
        self, command: str, cwd: str | None = None, timeout: Timeout = _TIMEOUT_S, sandbox: Name = _DEFAULT
    ) -> CallToolResult:
        """Run a shell command, and get its output and exit code. Each call has a new shell.

        To leave a server running, redirect its output to a file and end the line with `&`.
        """
        stdout, stderr = Excerpt(), Excerpt()
        async with self._sandboxes.use(sandbox) as box, await box.start(command, cwd=cwd, timeout=timeout) as running:
            try:
                result = await running.wait(on_stdout=stdout.add, on_stderr=stderr.add, max_output_bytes=0)
            except asyncio.CancelledError:
                with anyio.move_on_after(_KILL_WAIT_S, shield=True), suppress(SandfarmError):
                    await running.kill()
                raise
        status = f"exit code {result.exit_code}" + ("" if result.reason == "exited" else f" ({result.reason})")
        parts = [*content.sections(stdout=stdout, stderr=stderr), content.text(status)]
        return CallToolResult(content=[*parts], is_error=result.exit_code != 0)

    async def run_code(
        self,
        code: str,
        language: Literal["python", "bash"] = "python",
        timeout: Timeout = _TIMEOUT_S,
        sandbox: Name = _DEFAULT,
    ) -> CallToolResult:
        """Run a cell, as in a Jupyter notebook: variables and imports last, and the last expression's value is shown.

        Python has numpy, pandas and matplotlib. Charts come back as images.
        """
        async with self._sandboxes.use(sandbox) as box:
            result = await box.run_code(code, language=language, timeout=timeout)
        return CallToolResult(content=[*content.content_of(result)], is_error=result.error is not None)

    async def read_file(
        self, path: str, offset: Annotated[int, Field(ge=0, description="In bytes.")] = 0, sandbox: Name = _DEFAULT
    ) -> Content:
        """Read a file: text as text, a picture as an image, and anything else as base64. A long one comes in parts."""
        async with self._sandboxes.use(sandbox) as box:
            data = await _read_part(box, path, offset, MAX_IMAGE_BYTES + 1)
        if offset == 0 and (picture := content.image(data)):
            return [picture]
        part, used_bytes = _as_text(data)
        more = f"[There is more: read on from offset {offset + used_bytes}.]"
        return part + ([content.text(more)] if used_bytes < len(data) else [])

    async def write_file(
        self, path: str, content: str, encoding: Literal["text", "base64"] = "text", sandbox: Name = _DEFAULT
    ) -> str:
        """Create or replace a file, and the folders above it."""
        try:
            data = content.encode() if encoding == "text" else base64.b64decode("".join(content.split()), validate=True)
        except ValueError as error:
            raise ToolError(f"content is not valid {encoding}: {error}") from None
        async with self._sandboxes.use(sandbox) as box:
            entry = await box.files.write(path, data)
        return f"Wrote {entry.size} bytes to {entry.path}."

    async def list_files(self, path: str = "~", sandbox: Name = _DEFAULT) -> Content:
        """List a folder: the type, the size in bytes and the name of each entry."""
        async with self._sandboxes.use(sandbox) as box:
            entries = await box.files.list(path)
        listing = Excerpt("\n".join(f"{entry.type}\t{entry.size}\t{entry.name}" for entry in entries))
        return [content.text(str(listing) or "The folder is empty.")]

    async def delete_sandbox(self, sandbox: Name = _DEFAULT) -> str:
        """Delete a sandbox with its files, processes and variables. The next call that names it gets a new one."""
        await self._sandboxes.delete(sandbox)
        return f"Deleted the sandbox {sandbox!r}."


async def _read_part(box: AsyncSandbox, path: str, offset: int, size: int) -> bytes:
    data = bytearray()
    async with aclosing(box.files.stream(path)) as blocks:  # type: ignore[type-var]
        async for block in blocks:
            data += block[offset:]
            offset = max(0, offset - len(block))
            if len(data) >= size:
                break
    return bytes(data[:size])


def _as_text(data: bytes) -> tuple[Content, int]:
    """As much as fits, and how many bytes that is. Text is cut between characters."""
    head = data[:MAX_TEXT_CHARS]
    try:
        if b"\0" not in head:
            decoded = codecs.getincrementaldecoder("utf-8")().decode(head, final=head == data)
            return [content.text(decoded or "[Nothing to read.]")], len(decoded.encode())
    except UnicodeDecodeError:
        pass
    head = head[: MAX_TEXT_CHARS * 3 // 4]
    return content.sections(base64=base64.b64encode(head).decode()), len(head)
