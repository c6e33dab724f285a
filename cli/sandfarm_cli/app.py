"""The tree of commands."""

from typing import Annotated

import typer

from sandfarm_cli.commands import (
    evaluate,
    farm,
    fleet,
    jobs,
    lifecycle,
    mcp,
    network,
    operations,
    run,
    sandboxes,
    serve,
    templates,
)

app = typer.Typer(
    help="Run untrusted code in Firecracker microVMs, on your own machines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (farm.up, farm.down, farm.env, farm.doctor):
    app.command(rich_help_panel="Host a farm")(command)
app.add_typer(serve.app, name="serve", rich_help_panel="Host a farm")
app.command(rich_help_panel="Use a farm", context_settings={"allow_interspersed_args": False})(run.run)
app.command("eval", rich_help_panel="Use a farm")(evaluate.evaluate)
app.command(rich_help_panel="Use a farm")(operations.stats)
app.command(rich_help_panel="Use a farm")(mcp.mcp)
_GROUPS = {"sandbox": sandboxes.app, "template": templates.app, "job": jobs.app, "op": operations.app}
for name, group in {**_GROUPS, "snapshot": lifecycle.snapshots, "secret": network.secrets, **fleet.GROUPS}.items():
    app.add_typer(group, name=name, rich_help_panel="Use a farm")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"sandfarm {version('sandfarm')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass
