import typer

from sandfarm_cli.commands import options
from sandfarm_cli.commands.options import SandboxId, connect, pairs
from sandfarm_cli.output import JsonFlag, print_table

sandbox_commands = typer.Typer()


@sandbox_commands.command("exec")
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


@sandbox_commands.command()
def ps(sandbox_id: SandboxId, as_json: JsonFlag = False) -> None:
    """List the commands that run in a sandbox."""
    print_table(connect().get(sandbox_id).processes(), "session_id pid user command", as_json)
