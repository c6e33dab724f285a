import typer

from sandfarm_cli.commands.options import connect
from sandfarm_cli.output import JsonFlag, print_table

app = typer.Typer(help="See the templates.", no_args_is_help=True)


@app.command("list")
def list_templates(as_json: JsonFlag = False) -> None:
    """List the templates."""
    print_table(connect().request("GET", "/v1/templates")["data"], "name user release", as_json)
