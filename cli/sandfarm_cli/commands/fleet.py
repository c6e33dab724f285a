import typer

from sandfarm_cli.commands import backup, projects
from sandfarm_cli.commands.options import connect
from sandfarm_cli.output import JsonFlag, print_table

hosts = typer.Typer(help="See the worker hosts (operators only).", no_args_is_help=True)
GROUPS = {"host": hosts, "project": projects.app, "key": projects.keys, "backup": backup.app}


@hosts.command("list")
def list_hosts(as_json: JsonFlag = False) -> None:
    """List the hosts and how full they are."""
    columns = "id isolation reserved_cpus cpu_capacity reserved_memory_mib memory_capacity_mib warm_machines"
    print_table(connect().request("GET", "/v1/hosts")["data"], columns, as_json)
