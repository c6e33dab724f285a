from typing import Annotated

import typer

from sandfarm_cli.commands.options import connect
from sandfarm_cli.output import JsonFlag, print_json, print_table, say

hosts = typer.Typer(help="See the worker hosts (operators only).", no_args_is_help=True)
keys = typer.Typer(help="Make and revoke API keys (operators only).", no_args_is_help=True)
GROUPS = {"host": hosts, "key": keys}


@hosts.command("list")
def list_hosts(as_json: JsonFlag = False) -> None:
    """List the hosts and how full they are."""
    columns = "id isolation reserved_cpus cpu_capacity reserved_memory_mib memory_capacity_mib warm_machines"
    print_table(connect().request("GET", "/v1/hosts")["data"], columns, as_json)


@keys.command("create")
def create_key(
    project: Annotated[str, typer.Option(help="The project that the key sees. A new name makes a new project.")],
    role: Annotated[str, typer.Option(help="`member` or `operator`.")] = "member",
    as_json: JsonFlag = False,
) -> None:
    """Make a key and print it, this once."""
    key = connect().request("POST", "/v1/keys", {"project": project, "role": role})
    if as_json:
        print_json(key)
    else:
        print(key["key"])


@keys.command("list")
def list_keys(as_json: JsonFlag = False) -> None:
    """List the keys, without their secrets."""
    print_table(connect().request("GET", "/v1/keys")["data"], "id project role created_at", as_json)


@keys.command("delete")
def delete_key(key_id: Annotated[str, typer.Argument(metavar="KEY_ID")], as_json: JsonFlag = False) -> None:
    """Revoke a key."""
    from sandfarm.calls import path_of

    connect().request("DELETE", path_of("keys", key_id))
    if as_json:
        print_json({"id": key_id})
    else:
        say(f"revoked {key_id}")
