"""The templates that every farm has."""

from pathlib import Path

from sandfarm_core.records import BASE_TEMPLATE, POLYGLOT_TEMPLATE, Template
from sandfarm_core.templates.built_in import DOCKER_STARTUP, DOCKER_TEMPLATE, JUDGE_BIGCODEBENCH, JUDGE_PYTHON
from sandfarm_core.templates.interpreter import INTERPRETER_STARTUP, INTERPRETER_TEMPLATE
from sandfarm_workers.host.programs import run
from sandfarm_workers.images import debian
from sandfarm_workers.storage.artifacts import BASE_FOLDER, Recipe
from sandfarm_workers.templates.builtin import (
    code_interpreter,
    docker,
    judge_bigcodebench,
    judge_languages,
    judge_python,
)

_PACKAGES = (
    *("bash", "ca-certificates", "curl", "git", "iproute2", "less", "mount", "ncurses-base", "netbase", "procps"),
    *("sudo", "tzdata", "python-is-python3", "python3", "python3-pip", "python3-venv"),
)
# HumanEval-X's C++ problems include Boost's and OpenSSL's headers.
_POLYGLOT_PACKAGES = (*_PACKAGES, "g++", "libboost-dev", "libssl-dev", "make", "nodejs", "python3-pytest")
_SETUP = """
useradd --create-home --shell /bin/bash --uid 1000 user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
# The whole system is the user's to break, so pip may install into it.
rm /usr/lib/python3*/EXTERNALLY-MANAGED
"""


def built_in_recipes(mirror: str, edition: str = "") -> dict[str, Recipe]:
    additions = {JUDGE_BIGCODEBENCH: judge_bigcodebench.ADDITION, **judge_languages.ADDITIONS}
    recipes = {
        BASE_TEMPLATE: base_recipe(mirror),
        POLYGLOT_TEMPLATE: polyglot_recipe(mirror),
        INTERPRETER_TEMPLATE: code_interpreter_recipe(mirror),
        DOCKER_TEMPLATE: docker_recipe(mirror),
        JUDGE_PYTHON: judge_python_recipe(mirror),
        **{name: _recipe(name, (*_PACKAGES, *more.packages), mirror, more) for name, more in additions.items()},
    }
    return {name: recipe.of_edition(edition) for name, recipe in recipes.items()}


def built_in_template(name: str, recipe: Recipe) -> Template:
    startup = {INTERPRETER_TEMPLATE: INTERPRETER_STARTUP, DOCKER_TEMPLATE: DOCKER_STARTUP}.get(name)
    return Template(name=name, release=recipe.key, startup=startup, needs_microvm=name == DOCKER_TEMPLATE)


def base_recipe(mirror: str) -> Recipe:
    return _recipe(BASE_TEMPLATE, _PACKAGES, mirror)


def polyglot_recipe(mirror: str) -> Recipe:
    return _recipe(POLYGLOT_TEMPLATE, _POLYGLOT_PACKAGES, mirror)


def code_interpreter_recipe(mirror: str) -> Recipe:
    return _on_base(INTERPRETER_TEMPLATE, code_interpreter.ADDITION, mirror)


def docker_recipe(mirror: str) -> Recipe:
    return _recipe(DOCKER_TEMPLATE, (*_PACKAGES, *docker.ADDITION.packages), mirror, docker.ADDITION, docker.SUITE)


def judge_python_recipe(mirror: str) -> Recipe:
    return _on_base(JUDGE_PYTHON, judge_python.ADDITION, mirror)


def _recipe(
    name: str,
    packages: tuple[str, ...],
    mirror: str,
    addition: debian.Addition | None = None,
    suite: str = debian.SUITE,
) -> Recipe:
    def build(result: Path, scratch: Path) -> None:
        root = scratch / "root"
        debian.bootstrap(root, packages, mirror, configure=True, suite=suite)
        run("chroot", root, "/bin/sh", "-ec", _SETUP, umask=0o022)
        if addition:
            addition.finish(root)
        debian.make_image(root, result / debian.IMAGE)

    inputs = (
        debian.recipe_inputs(packages, revision=1, suite=suite)
        | {"setup": _SETUP}
        | (addition.inputs if addition else {})
    )
    return Recipe("releases", f"the {name} template", inputs, build)


def _on_base(name: str, addition: debian.Addition, mirror: str) -> Recipe:
    """An addition without packages needs no bootstrap of its own."""

    def build(result: Path, scratch: Path) -> None:
        root = scratch / "root"
        debian.unpack_image(scratch / BASE_FOLDER / debian.IMAGE, root)
        addition.finish(root)
        debian.make_image(root, result / debian.IMAGE)

    base = base_recipe(mirror)
    return Recipe("releases", f"the {name} template", {"base": base.key} | addition.inputs, build, base=base)
