import typer

sandbox_commands = typer.Typer()
