from typing import Annotated

import typer

from sandfarm_cli.common.connection import connect
from sandfarm_cli.common.messages import say
from sandfarm_cli.common.output import JsonFlag, confirm, print_result, print_table

app = typer.Typer(help="Have the project's events posted to a URL.", no_args_is_help=True)


@app.command()
def create(
    url: Annotated[str, typer.Argument(metavar="URL")],
    event: Annotated[
        list[str] | None, typer.Option(help="Only this type, such as `job.ended`, or noun. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a webhook, and print the secret that verifies its signatures."""
    webhook = connect().webhooks.create(url, events=event or ())
    say(f"added {webhook.id}; its secret is shown only this once")
    print_result(webhook, webhook.secret or "", as_json)


@app.command("list")
def list_webhooks(as_json: JsonFlag = False) -> None:
    """List webhooks, and how their deliveries go."""
    print_table(connect().webhooks.list(), "id url waiting delivered dropped is_failing last_error", as_json)


@app.command()
def delete(webhook_id: Annotated[str, typer.Argument(metavar="WEBHOOK")], as_json: JsonFlag = False) -> None:
    """Delete a webhook, and the events that wait for it."""
    connect().webhooks.delete(webhook_id)
    confirm({"id": webhook_id}, f"deleted {webhook_id}", as_json)
