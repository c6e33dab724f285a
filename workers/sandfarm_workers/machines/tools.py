"""The tools image: the guest agent with a Python of its own, so that a template needs none."""

import hashlib
import shutil
from pathlib import Path

import sandfarm_guest
from sandfarm_guest.protocol import MODULES, TOOLS, tools_python
from sandfarm_workers.host.programs import run
from sandfarm_workers.images import debian
from sandfarm_workers.machines.namespace import GATEWAY
from sandfarm_workers.storage.artifacts import Artifact, Artifacts, Recipe

# pytest is for judging in templates that have none. A Python before 3.11 needs the last two for it.
_PACKAGES = ("python3-minimal", "libpython3-stdlib", "python3-pytest", "python3-exceptiongroup", "python3-tomli")
_PYTEST = "lib/pytest"
_UNUSED_BY_PYTEST = ("more_itertools*", "pkg_resources*")
_LIBRARY = f"lib/{debian.PYTHON}"


def agent_argv(kind: str) -> list[str]:
    start = "from sandfarm_guest.main import main; main()"
    return [*tools_python(), "-c", start, kind, GATEWAY]


def interpreter_recipe(mirror: str) -> Recipe:
    def build(result: Path, scratch: Path) -> None:
        source, root = scratch / "debian", scratch / "root"
        debian.bootstrap(source, _PACKAGES, mirror, configure=False)
        shutil.copytree(source / "usr" / _LIBRARY, root / _LIBRARY, ignore=shutil.ignore_patterns("sitecustomize.py"))
        (root / "bin").mkdir()
        shutil.copy(source / "usr/bin" / debian.PYTHON, root / "bin/sandfarm-agent")
        for folder in [*source.glob("lib/*-linux-gnu"), *source.glob("usr/lib/*-linux-gnu")]:
            for library in folder.glob("*.so*"):
                if not (root / "lib" / library.name).exists():
                    shutil.copy(library, root / "lib", follow_symlinks=False)
        (root / "lib/ld.so").symlink_to(next(root.glob("lib/ld-linux-*")).name)
        unused = shutil.ignore_patterns(*_UNUSED_BY_PYTEST)
        shutil.copytree(source / "usr/lib/python3/dist-packages", root / _PYTEST, ignore=unused)
        _compile(root, root / _LIBRARY, root / _PYTEST)
        debian.make_image(root, result / debian.IMAGE)

    return Recipe("interpreters", "the agent's interpreter", debian.recipe_inputs(_PACKAGES, revision=1), build)


def tools_recipe(artifacts: Artifacts, mirror: str, kernel: Artifact | None = None, edition: str = "") -> Recipe:
    """With a kernel, it has that one's modules. A saved microVM keeps its tools, and so the modules that fit it."""
    interpreter = interpreter_recipe(mirror).of_edition(edition)
    code = Path(sandfarm_guest.__file__).parent
    sources = {str(path.relative_to(code)): path.read_bytes() for path in sorted(code.rglob("*.py"))}

    def build(result: Path, scratch: Path) -> None:
        root = scratch / "root"
        debian.unpack_image(artifacts.get(interpreter).folder / debian.IMAGE, root)
        package = root / _LIBRARY / sandfarm_guest.__name__
        for name, text in sources.items():
            (package / name).parent.mkdir(exist_ok=True)
            (package / name).write_bytes(text)
        if kernel:
            debian.unpack_image(kernel.folder / debian.IMAGE, root / Path(MODULES).relative_to(TOOLS))
        _compile(root, package)
        debian.make_image(root, result / debian.IMAGE)

    agent = {name: hashlib.sha256(text).hexdigest() for name, text in sources.items()}
    inputs: dict[str, object] = {"interpreter": interpreter.key, "agent": agent, "kernel": kernel and kernel.digest}
    return Recipe("tools", "the guest agent's image", inputs, build)


def _compile(root: Path, *folders: Path) -> None:
    options = ("-q", "--invalidation-mode", "unchecked-hash", "-s", str(root), "-p", TOOLS)
    run(*tools_python(str(root)), "-m", "compileall", *options, *folders)
    run("chmod", "-R", "u=rwX,go=rX", root)
