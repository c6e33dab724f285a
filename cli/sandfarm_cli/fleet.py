import time
from typing import Annotated

import typer

from sandfarm_cli.common.connection import connect
from sandfarm_cli.common.messages import say
from sandfarm_cli.common.output import JsonFlag, print_json, print_record, print_table

hosts = typer.Typer(help="See and drain the worker hosts (operators only).", no_args_is_help=True)

HostId = Annotated[str, typer.Argument(metavar="HOST")]


@hosts.command("list")
def list_hosts(as_json: JsonFlag = False) -> None:
    """List the hosts and how full they are."""
    columns = "id isolation state reserved_cpus cpu_capacity reserved_memory_mib memory_capacity_mib warm_machines"
    listed = connect().request("GET", "/v1/hosts")["data"]
    if not as_json:
        listed = [host | {"state": "silent"} if host.get("is_silent") else host for host in listed]
    print_table(listed, f"{columns} disk_free_mib", as_json)
    for host in listed:
        if host.get("cordoned_until") and not as_json:
            say(f"{host['id']} is cordoned until {host['cordoned_until']}: {host['cordon_cause']}")


@hosts.command()
def kinds(as_json: JsonFlag = False) -> None:
    """List the kinds of host, and count the saves whose memory only that kind can load."""
    listed = connect().fleet.host_kinds()
    print_table(listed, "id hosts draining_hosts suspended snapshots checkpoints kernel firecracker cpu", as_json)
    for kind in listed:
        if (count := kind.suspended + kind.snapshots + kind.checkpoints) and not kind.hosts:
            say(f"no host can load the memory of {count} of the saves; see `sandfarm host saves {kind.id}`")


@hosts.command()
def saves(kind: Annotated[str, typer.Argument(metavar="KIND")], as_json: JsonFlag = False) -> None:
    """List the saves of all projects whose memory only this kind of host can load."""
    print_table(connect().fleet.saves_on(kind), "id type project saved_at", as_json)


@hosts.command()
def drain(
    host_id: HostId,
    preview: Annotated[bool, typer.Option("--preview", help="Only show what would become of its work.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Return once it is empty.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Give a host no more work, let its jobs finish, and move its sandboxes away."""
    from sandfarm.transport.calls import path_of

    client, path = connect(), path_of("hosts", host_id)
    plan = client.request("GET", f"{path}/drain")
    if preview and as_json:
        return print_json(plan)
    losses = sum(move["loses_processes"] for move in plan["sandboxes"])
    say(f"tasks: {plan['tasks']}; sandboxes: {len(plan['sandboxes'])}, of which {losses} lose their processes")
    if preview:
        return print_table(plan["sandboxes"], "id project outcome loses_processes", as_json)
    host = client.request("POST", f"{path}/drain")
    while wait and host["state"] == "draining":
        time.sleep(1)
        host = client.request("GET", path)
    print_record(host, as_json)
    if wait and host["state"] != "drained":
        say("someone has resumed the host")
        raise typer.Exit(1)
    return None


@hosts.command()
def resume(host_id: HostId, as_json: JsonFlag = False) -> None:
    """End a host's drain or cordon, and give it work again."""
    from sandfarm.transport.calls import path_of

    print_record(connect().request("POST", path_of("hosts", host_id, "/resume")), as_json)


@hosts.command()
def remove(host_ids: Annotated[list[str], typer.Argument(metavar="HOST...")]) -> None:
    """Give silent hosts up: their sandboxes end, and their tasks run again elsewhere."""
    from sandfarm.transport.calls import path_of

    client = connect()
    for host_id in host_ids:
        client.request("DELETE", path_of("hosts", host_id))
