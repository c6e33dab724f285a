import typer

sandbox_commands = typer.Typer()
secrets = typer.Typer(help="Store credentials for the egress proxy.", no_args_is_help=True)
