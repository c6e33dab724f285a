import sys
from typing import Annotated

import typer

from sandfarm_cli.commands import options
from sandfarm_cli.commands.options import SandboxId, connect
from sandfarm_cli.output import JsonFlag, print_table

sandbox_commands = typer.Typer()

RemotePath = Annotated[str, typer.Argument(metavar="PATH", help="In the sandbox; relative to the user's home.")]


@sandbox_commands.command()
def read(sandbox_id: SandboxId, path: RemotePath, user: options.User = None) -> None:
    """Copy a file of a sandbox to stdout."""
    sys.stdout.buffer.writelines(connect().get(sandbox_id).files.stream(path, user=user))
    sys.stdout.buffer.flush()


@sandbox_commands.command()
def write(sandbox_id: SandboxId, path: RemotePath, user: options.User = None, as_json: JsonFlag = False) -> None:
    """Copy stdin to a file of a sandbox."""
    print_table([connect().get(sandbox_id).files.write(path, sys.stdin.buffer, user=user)], "path size", as_json)


@sandbox_commands.command()
def ls(sandbox_id: SandboxId, path: RemotePath = "~", user: options.User = None, as_json: JsonFlag = False) -> None:
    """List a folder of a sandbox."""
    print_table(connect().get(sandbox_id).files.list(path, user=user), "type size modified_at name", as_json)
