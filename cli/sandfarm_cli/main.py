"""The entry point."""

import os
import sys
from typing import Any

from sandfarm_cli.messages import say

# The options of `sandfarm run` that need no more than a conversion.
PLAIN_RUN_OPTIONS = {
    **dict.fromkeys(("--template", "--snapshot", "--user", "--cwd", "--isolation"), str),
    **dict.fromkeys(("--cpus", "--memory-mib", "--disk-mib"), int),
    "--timeout": float,
}


def plain_run(arguments: list[str]) -> dict[str, Any] | None:
    """Parse `run [OPTION VALUE]... -- CMD...`. Anything else, mistakes included, is left to typer.

    Loading typer takes longer than all the rest of such a run.
    """
    if arguments[:1] != ["run"] or "--" not in arguments[:-1]:
        return None
    end = arguments.index("--")
    try:
        pairs = zip(arguments[1:end:2], arguments[2:end:2], strict=True)
        options = {name[2:].replace("-", "_"): PLAIN_RUN_OPTIONS[name](value) for name, value in pairs}
    except (KeyError, ValueError):
        return None
    return {"words": arguments[end + 1 :], **options}


def _dispatch() -> None:
    if options := plain_run(sys.argv[1:]):
        from sandfarm_cli.fresh_run import run_in_fresh_sandbox

        sys.exit(run_in_fresh_sandbox(**options))
    from sandfarm_cli.app import app

    app(prog_name="sandfarm")


def main() -> None:
    try:
        _dispatch()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        sys.exit(141)
    except Exception as error:
        import sandfarm
        from sandfarm_core.errors import SandfarmError

        if not isinstance(error, SandfarmError | sandfarm.SandfarmError | OSError):
            raise
        say(f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error))
        sys.exit(1)
