import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from sandfarm_cli.common.connection import connect
from sandfarm_cli.common.messages import fail, say
from sandfarm_cli.common.output import JsonFlag, print_json, print_table

if TYPE_CHECKING:
    from sandfarm import BuiltIn

app = typer.Typer(
    help="Keep the guest kernel, the tools and the built-in templates up to date (operators only).",
    no_args_is_help=True,
)

_MOVE_WITHIN_S = 600


def _show(status: "BuiltIn", as_json: bool) -> None:
    if as_json:
        return print_json(status)
    now = datetime.now(UTC)
    rows = [vars(part) | {"age_days": max(0, (now - part.built_at).days)} for part in status.parts]
    return print_table(rows, "name built_at age_days", as_json)


@app.command("list")
def list_parts(as_json: JsonFlag = False) -> None:
    """Show when each was built. A template that nobody has used is not built yet, and is left out."""
    _show(status := connect().fleet.built_in(), as_json)
    if status.is_building:
        say("an update is being built")
    if status.error:
        say(f"the last update failed: {status.error}")
    if status.hosts_behind:
        say(f"these hosts still use earlier ones: {', '.join(status.hosts_behind)}")


@app.command()
def update(
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return at once.")] = False, as_json: JsonFlag = False
) -> None:
    """Build them again from today's Debian packages, and move every host to them.

    Running and saved sandboxes keep what they have.
    """
    fleet = connect().fleet
    status = fleet.update_built_in()
    say("a host will build them, which takes minutes")
    if detach:
        return print_json(status) if as_json else None
    while status.is_building:
        time.sleep(1)
        status = fleet.built_in()
    if status.error:
        fail(f"nothing was changed: {status.error}")
    say(f"the hosts are moving to the edition {status.edition}")
    deadline = time.monotonic() + _MOVE_WITHIN_S
    while status.hosts_behind:
        if time.monotonic() > deadline:
            fail(f"these hosts have not moved, and their logs say why: {', '.join(status.hosts_behind)}")
        time.sleep(1)
        status = fleet.built_in()
    return _show(status, as_json)
