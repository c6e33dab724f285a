import os
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sandfarm_cli.hosting.guard import hosting_command

if TYPE_CHECKING:
    from sandfarm_core.settings import Settings

app = typer.Typer(
    help="""Run one role of a fleet.

    Every role needs SANDFARM_REDIS_URL, with a password. The API and workers need SANDFARM_OBJECT_STORE
    (s3://BUCKET or a folder). The API also needs SANDFARM_SIGNING_KEY, and SANDFARM_OPERATOR_KEY for the
    first key. A worker needs SANDFARM_PUBLIC_KEY and SANDFARM_SECRETS_KEY. Give the API that last one too, for
    network policies, secrets and logins. `sandfarm serve secrets` makes the four keys.
    """,
    no_args_is_help=True,
)


def _settings(**overrides: str) -> "Settings":
    from sandfarm_core.logs import configure_logging
    from sandfarm_core.settings import load_settings

    settings = load_settings({**os.environ, **overrides})
    configure_logging(settings)
    return settings


@app.command()
@hosting_command
def api() -> None:
    """Serve the HTTP API and the streams."""
    from sandfarm_api.server.launch import serve

    serve(_settings())


@app.command()
@hosting_command
def scheduler() -> None:
    """Admit queued work, end lifetimes and notice dead hosts."""
    from sandfarm_scheduler.service import serve

    serve(_settings())


@app.command()
@hosting_command
def worker(
    backend: Annotated[
        Literal["firecracker", "container", "lab"],
        typer.Option(envvar="SANDFARM_BACKEND", help="`lab` runs a Firecracker worker inside QEMU."),
    ] = "firecracker",
) -> None:
    """Run sandboxes on this host. Needs root."""
    from sandfarm_cli.hosting.access import require_linux

    require_linux()
    if backend == "lab":
        from sandfarm_cli.hosting.lab.service import serve
    else:
        from sandfarm_workers.service import serve

    serve(_settings(SANDFARM_BACKEND="firecracker" if backend == "lab" else backend))


@app.command()
@hosting_command
def secrets() -> None:
    """Print new keys for a fleet. Workers get the public key and the secrets key only."""
    from sandfarm_core.sealing import generate_secrets_key
    from sandfarm_core.tenants.keys import generate_api_key
    from sandfarm_core.tokens import generate_key_pair

    signing_key, public_key = generate_key_pair()
    print(f"SANDFARM_SIGNING_KEY={signing_key}")
    print(f"SANDFARM_PUBLIC_KEY={public_key}")
    print(f"SANDFARM_OPERATOR_KEY={generate_api_key()}")
    print(f"SANDFARM_SECRETS_KEY={generate_secrets_key()}")
