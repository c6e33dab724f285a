"""What hosting a farm needs before anything else: Linux, and root."""

import os
import platform
import shutil
import sys

from sandfarm_cli.common.messages import say
from sandfarm_core.errors import SetupError

# What sudo would drop, though the farm or its downloads need it.
_KEPT_PREFIXES = ("SANDFARM_", "AWS_", "OTEL_", "PIP_", "SSL_CERT_")


def require_linux() -> None:
    if platform.system() != "Linux":
        raise SetupError(
            f"a farm needs Linux, and this is {platform.system()}. Run it on a Debian or Ubuntu machine or VM "
            "(Lima, Multipass, WSL 2), and use it from here with SANDFARM_URL and SANDFARM_API_KEY."
        )


def become_root(why: str) -> None:
    """Return at once as root. Otherwise run this same command again under sudo."""
    require_linux()
    if os.geteuid() == 0:
        return
    if not shutil.which("sudo"):
        raise SetupError(f"root is needed {why}, and there is no sudo. Run this command as root.")
    say(f"using sudo: root is needed {why}")
    kept = [name for name in os.environ if name.startswith(_KEPT_PREFIXES) or name.lower().endswith("_proxy")]
    keep = [f"--preserve-env={','.join(kept)}"] if kept else []
    os.execvp("sudo", ["sudo", *keep, sys.executable, "-B", "-P", "-m", "sandfarm_cli", *sys.argv[1:]])
