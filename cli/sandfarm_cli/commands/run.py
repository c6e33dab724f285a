import signal
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from sandfarm_cli.commands import options
from sandfarm_cli.commands.network import POLICY_HELP, parse_policy_option
from sandfarm_cli.commands.templates import registry_auth
from sandfarm_cli.output import say

if TYPE_CHECKING:
    from sandfarm import Client, Sandbox


def run(
    words: options.Words,
    template: options.Template = "base",
    image: options.Image = None,
    snapshot: options.Snapshot = None,
    timeout: options.Timeout = None,
    env: options.Env = None,
    user: options.User = None,
    cwd: options.Cwd = None,
    cpus: options.Cpus = None,
    memory_mib: options.Memory = None,
    disk_mib: options.Disk = None,
    isolation: options.Isolation = None,
    policy: Annotated[str | None, typer.Option("--network", metavar="POLICY", help=POLICY_HELP)] = None,
) -> None:
    """Run one command in a fresh sandbox.

    Its stdin, stdout, stderr and exit code pass through. Exit code 125 means that the farm could not run it.
    """
    from sandfarm_cli.passthrough import farm_faults_as_exit_code, pass_through

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the sandbox is deleted
    variables = options.pairs(env)
    with farm_faults_as_exit_code(), options.connect() as client:
        sandbox = client.create(
            template,
            wait=False,
            image=image,
            registry_auth=registry_auth() if image else None,
            snapshot=snapshot,
            cpus=cpus,
            memory_mib=memory_mib,
            disk_mib=disk_mib,
            isolation=isolation,
            network=parse_policy_option(policy),
        )
        try:
            wait_aloud(client, sandbox)
            threading.Thread(target=_keep_alive, args=(sandbox,), daemon=True).start()
            code = pass_through(sandbox, words, timeout=timeout, env=variables, user=user, cwd=cwd)
        finally:
            _discard(sandbox)
    raise typer.Exit(code)


def wait_aloud(client: "Client", sandbox: "Sandbox") -> None:
    """Wait until a sandbox runs, and say why if that takes a while."""
    operation = client.operations.get(sandbox.info.operation_id, wait=2)
    if operation.ended_at is None:
        phase = operation.phases[-1].name
        if phase != "queued":
            say(f"waiting for the sandbox to start ({phase})")
        elif sandbox.info.template.startswith("image:"):
            say(f"waiting for its image or for room; see `sandfarm template logs -f {sandbox.info.template}`")
        else:
            say("waiting for room on the farm")
    sandbox.refresh()
    sandbox.wait_until_running()


def _keep_alive(sandbox: "Sandbox") -> None:
    """Renew the default lifetime, so that the sandbox lasts while this process does, and not much longer."""
    from sandfarm import SandfarmError

    assert sandbox.info.expires_at
    assert sandbox.info.started_at
    lifetime_s = (sandbox.info.expires_at - sandbox.info.started_at).total_seconds()
    while True:
        time.sleep(lifetime_s / 4)
        with suppress(SandfarmError):
            sandbox.extend(lifetime_s)


def _discard(sandbox: "Sandbox") -> None:
    from sandfarm import SandfarmError

    with suppress(SandfarmError):  # The command's own outcome matters more, and the lifetime cleans up.
        sandbox.delete(wait=False)
