from typing import Annotated, Literal

import typer

from sandfarm_cli.common.output import JsonFlag
from sandfarm_cli.hosting.guard import hosting_command

BackendOption = Annotated[
    Literal["auto", "firecracker", "container", "lab"],
    typer.Option(
        envvar="SANDFARM_BACKEND",
        help="`auto` is Firecracker where KVM is usable, else containers. `lab` is Firecracker inside QEMU.",
    ),
]


@hosting_command
def up(
    backend: BackendOption = "auto",
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The API's port: 8700, or 0 for any.")] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once a sandbox can be created.")] = False,
) -> None:
    """Start a whole farm on this machine, on loopback.

    Its state is in /var/lib/sandfarm, or in SANDFARM_STATE_DIR.
    """
    from sandfarm_cli.hosting.access import become_root

    become_root("for namespaces, cgroups and mounts")
    from sandfarm_cli.hosting.embedded.control import start_farm

    start_farm(backend, port, detach)


@hosting_command
def down(
    discard: Annotated[bool, typer.Option("--discard", help="End the running sandboxes, with their files.")] = False,
) -> None:
    """Stop this machine's farm. Its sandboxes are suspended, and wake when they are next used."""
    from sandfarm_cli.hosting.access import become_root

    become_root("to stop the farm's processes")
    from sandfarm_cli.hosting.embedded.control import stop_farm

    stop_farm(discard=discard)


@hosting_command
def doctor(
    backend: BackendOption = "auto",
    install: Annotated[bool, typer.Option("--install", help="Install missing packages with apt-get.")] = False,
    production: Annotated[
        bool, typer.Option("--production", help="Check a worker of a fleet: it needs no Redis, and advice fails it.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check whether this machine can host a farm, and say what to do if not."""
    from sandfarm_cli.hosting.access import become_root

    become_root("to check KVM and to install packages")
    from sandfarm_cli.hosting.embedded.doctor import examine

    raise typer.Exit(0 if examine(backend, install, as_json, production=production) else 1)


@hosting_command
def tune(
    left_alone: Annotated[
        list[str] | None,
        typer.Option("--except", metavar="SETTING", help="Leave one as it is, by the name that `doctor` gives it."),
    ] = None,
) -> None:
    """Set this machine's kernel up for Firecracker in production, until its next boot.

    Among other things, this turns SMT and swap off for the whole machine.
    """
    from sandfarm_cli.hosting.access import become_root

    become_root("to change the kernel's settings")
    from sandfarm_cli.hosting.production import tune_machine

    raise typer.Exit(0 if tune_machine(left_alone or []) else 1)
