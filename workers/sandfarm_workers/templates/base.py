"""The `base` template."""

from pathlib import Path

from sandfarm_workers.programs import run
from sandfarm_workers.templates import debian
from sandfarm_workers.templates.artifacts import Recipe

_PACKAGES = (
    *("bash", "ca-certificates", "curl", "git", "iproute2", "less", "mount", "ncurses-base", "netbase", "procps"),
    *("sudo", "tzdata", "python-is-python3", "python3", "python3-pip", "python3-venv"),
)
_SETUP = """
useradd --create-home --shell /bin/bash --uid 1000 user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
# The whole system is the user's to break, so pip may install into it.
rm /usr/lib/python3*/EXTERNALLY-MANAGED
"""


def base_recipe(mirror: str) -> Recipe:
    def build(result: Path, scratch: Path) -> None:
        root = scratch / "root"
        debian.bootstrap(root, _PACKAGES, mirror, configure=True)
        run("chroot", root, "/bin/sh", "-ec", _SETUP, umask=0o022)
        debian.make_image(root, result / debian.IMAGE)

    inputs = debian.recipe_inputs(_PACKAGES, revision=1) | {"setup": _SETUP}
    return Recipe("releases", "the base template", inputs, build)
