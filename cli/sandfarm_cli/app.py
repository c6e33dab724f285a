"""The tree of commands."""

from typing import Annotated

import typer

from sandfarm_cli import built_in, e2b, files, fleet, jobs, operations, ports, templates, tenants, volumes, webhooks
from sandfarm_cli.commands import cli as commands
from sandfarm_cli.commands.run import run
from sandfarm_cli.common import installation
from sandfarm_cli.evaluations.cli import evaluate
from sandfarm_cli.hosting import backup, farm, serve
from sandfarm_cli.mcp.cli import mcp
from sandfarm_cli.network import keyring, policies, secrets
from sandfarm_cli.registries import images, logins
from sandfarm_cli.sandboxes import cli as sandboxes
from sandfarm_cli.sandboxes import lifecycle, metrics

for feature in (lifecycle, commands, files, ports, metrics, policies):
    sandboxes.app.add_typer(feature.sandbox_commands)

app = typer.Typer(
    help="Run untrusted code in Firecracker microVMs, on your own machines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (farm.up, farm.down, e2b.env, farm.doctor, farm.tune):
    app.command(rich_help_panel="Host a farm")(command)
app.add_typer(serve.app, name="serve", rich_help_panel="Host a farm")
app.command(rich_help_panel="Use a farm", context_settings={"allow_interspersed_args": False})(run)
app.command("eval", rich_help_panel="Use a farm")(evaluate)
app.command(rich_help_panel="Use a farm")(operations.stats)
app.command(rich_help_panel="Use a farm")(mcp)
for name, group in {
    "sandbox": sandboxes.app,
    "template": templates.app,
    "image": images.app,
    "registry": logins.app,
    "job": jobs.app,
    "op": operations.app,
    "snapshot": lifecycle.snapshots,
    "volume": volumes.app,
    "secret": secrets.app,
    "webhook": webhooks.app,
    "host": fleet.hosts,
    "built-in": built_in.app,
    "project": tenants.app,
    "key": tenants.keys,
    "keyring": keyring.app,
    "backup": backup.app,
}.items():
    app.add_typer(group, name=name, rich_help_panel="Use a farm")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"sandfarm {installation.version()}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass
