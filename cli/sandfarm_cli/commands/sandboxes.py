import sys
from typing import Annotated

import typer

from sandfarm_cli.commands import options
from sandfarm_cli.commands.options import SandboxId, connect, pairs
from sandfarm_cli.commands.run import wait_aloud
from sandfarm_cli.output import JsonFlag, print_json, print_record, print_table

app = typer.Typer(help="Create, use and delete sandboxes.", no_args_is_help=True)

RemotePath = Annotated[str, typer.Argument(metavar="PATH", help="In the sandbox; relative to the user's home.")]


@app.command()
def create(
    template: options.Template = "base",
    cpus: options.Cpus = None,
    memory_mib: options.Memory = None,
    disk_mib: options.Disk = None,
    isolation: options.Isolation = None,
    env: options.Env = None,
    label: options.Labels = None,
    lifetime: Annotated[float | None, typer.Option(help="Seconds to live (300 by default).")] = None,
    wait: Annotated[bool, typer.Option(help="Wait until it runs.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Create a sandbox and print its id."""
    client = connect()
    sandbox = client.create(
        template,
        wait=False,
        cpus=cpus,
        memory_mib=memory_mib,
        disk_mib=disk_mib,
        isolation=isolation,
        env=pairs(env),
        labels=pairs(label),
        lifetime=lifetime,
    )
    try:
        if wait:
            wait_aloud(client, sandbox)
    except KeyboardInterrupt:
        sandbox.delete(wait=False)
        raise
    if as_json:
        print_json(sandbox.info)
    else:
        print(sandbox.id)


@app.command("list")
def list_sandboxes(
    label: options.Labels = None,
    state: Annotated[list[str] | None, typer.Option(help="By default all but `ended`. Repeatable.")] = None,
    template: Annotated[str | None, typer.Option(help="Only those of this template.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List sandboxes, newest first."""
    found = connect().list(labels=pairs(label), state=state, template=template)
    columns = "id state template isolation cpus memory_mib expires_at labels"
    print_table([sandbox.info for sandbox in found], columns, as_json)


@app.command()
def get(sandbox_id: SandboxId, as_json: JsonFlag = False) -> None:
    """Show a sandbox, and why it ended if it has."""
    print_record(connect().get(sandbox_id).info, as_json)


@app.command()
def extend(
    sandbox_id: SandboxId,
    lifetime: Annotated[float, typer.Argument(metavar="SECONDS")],
    as_json: JsonFlag = False,
) -> None:
    """Let a sandbox live for this many seconds from now."""
    sandbox = connect().get(sandbox_id)
    sandbox.extend(lifetime)
    print_record(sandbox.info, as_json)


@app.command()
def delete(sandbox_ids: Annotated[list[str], typer.Argument(metavar="SANDBOX...")], as_json: JsonFlag = False) -> None:
    """Delete sandboxes."""
    client = connect()
    found = [client.get(sandbox_id) for sandbox_id in sandbox_ids]
    for sandbox in found:
        sandbox.delete()
    print_table([sandbox.info for sandbox in found], "id state end_reason", as_json)


@app.command("exec")
def execute(
    sandbox_id: SandboxId,
    words: options.Words,
    timeout: options.Timeout = None,
    env: options.Env = None,
    user: options.User = None,
    cwd: options.Cwd = None,
) -> None:
    """Run a command in a sandbox, as `sandfarm run` does in a fresh one."""
    from sandfarm_cli.passthrough import farm_faults_as_exit_code, pass_through

    with farm_faults_as_exit_code():
        code = pass_through(connect().get(sandbox_id), words, timeout=timeout, env=pairs(env), user=user, cwd=cwd)
    raise typer.Exit(code)


@app.command()
def ps(sandbox_id: SandboxId, as_json: JsonFlag = False) -> None:
    """List the commands that run in a sandbox."""
    print_table(connect().get(sandbox_id).processes(), "session_id pid user command", as_json)


@app.command()
def read(sandbox_id: SandboxId, path: RemotePath, user: options.User = None) -> None:
    """Copy a file of a sandbox to stdout."""
    sys.stdout.buffer.writelines(connect().get(sandbox_id).files.stream(path, user=user))
    sys.stdout.buffer.flush()


@app.command()
def write(sandbox_id: SandboxId, path: RemotePath, user: options.User = None, as_json: JsonFlag = False) -> None:
    """Copy stdin to a file of a sandbox."""
    print_table([connect().get(sandbox_id).files.write(path, sys.stdin.buffer, user=user)], "path size", as_json)


@app.command()
def ls(sandbox_id: SandboxId, path: RemotePath = "~", user: options.User = None, as_json: JsonFlag = False) -> None:
    """List a folder of a sandbox."""
    print_table(connect().get(sandbox_id).files.list(path, user=user), "type size modified_at name", as_json)
