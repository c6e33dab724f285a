import fcntl
import os
import signal
from contextlib import contextmanager

import pytest
from hypothesis import HealthCheck, settings

from sandfarm_cli.hosting.lab.image import system_recipe
from sandfarm_core.storage.objects import FolderStore
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.machines.kernel import kernel_recipe
from sandfarm_workers.machines.tools import interpreter_recipe
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.storage.chunk_store import ChunkStore
from sandfarm_workers.templates.builtin.recipes import (
    base_recipe,
    code_interpreter_recipe,
    judge_python_recipe,
    polyglot_recipe,
)
from tests.support.fleet import Fleet
from tests.support.kvm import farm_on_kvm
from tests.support.processes import ROOT
from tests.support.services import S3Server

pytest_plugins = [
    "tests.support.kvm",
    "tests.support.projects",
    "tests.support.released",
    "tests.support.workspace",
    "tests.support.world",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The farms that the contract suite runs on. The last is runc on a cgroup v2 host, which the lab provides.
FARMS = ["container_farm", "lab_farm", pytest.param("cgroup2_farm", marks=pytest.mark.full)]
COSTLY_GROUPS = ["lab_farm", "cgroup2_farm", "network", "templates"]  # The longest go first.

running_labs = {}


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the heavy cases")


def farm_of(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("farm")


def group_of(item):
    """Tests that share a costly farm, and so run in one process, one after the other."""
    names = [*item.fixturenames, farm_of(item), item.path.parent.name]
    return next((group for group in COSTLY_GROUPS if group in names), f"{item.path.parent.name}.{item.path.stem}")


def deselect(config, items, is_unwanted):
    config.hook.pytest_deselected(items=list(filter(is_unwanted, items)))
    items[:] = [item for item in items if not is_unwanted(item)]


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in the same hook
def pytest_collection_modifyitems(config, items):
    for item in items:
        if (slow := item.get_closest_marker("slow_in_the_lab")) and farm_of(item) == "lab_farm":
            (reason,) = slow.args
            item.add_marker(pytest.mark.full(reason))
    if not config.getoption("--full"):
        deselect(config, items, lambda item: item.get_closest_marker("full"))
    if config.getoption("--kvm"):
        deselect(config, items, lambda item: group_of(item) != "lab_farm")
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    items.sort(key=lambda item: item.get_closest_marker("last_on_its_farm") is not None)
    items.sort(key=lambda item: [group_of(item) != group for group in COSTLY_GROUPS])


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """An emulator slows everything down, so it stops after its last test."""
    if nextitem and group_of(nextitem) != group_of(item) and (lab := running_labs.pop(group_of(item), None)):
        lab.close()


@pytest.fixture(scope="session")
def prebuilt(workspace):
    """Makes a folder store that holds what is slow to build. The builds are kept from run to run."""
    kept = ROOT / ".cache" / "objects"
    kept.parent.mkdir(exist_ok=True)
    artifacts = Artifacts(ChunkStore(FolderStore(kept), Cache(workspace("builder") / "cache")), print)

    def make(*more, for_lab=False):
        recipes = [interpreter_recipe, base_recipe, *([kernel_recipe, system_recipe] if for_lab else []), *more]
        folder = workspace("objects") / "objects"
        for recipe in (make_recipe(os.environ.get("SANDFARM_DEBIAN_MIRROR", "")) for make_recipe in recipes):
            with (kept.parent / f"{recipe.key.replace('/', '-')}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # The other process of tests may be building it.
                stored = artifacts.stored(recipe)
            for key in [f"{stored.folder}/manifest", *(f"{pack}/chunks" for pack in stored.needs)]:
                FolderStore(folder).upload(key, kept / key)
        return folder

    return make


@pytest.fixture(scope="session")
def s3(workspace):
    server = S3Server(workspace("s3"))
    yield server
    server.stop()


@pytest.fixture(scope="session")
def container_farm(workspace, prebuilt, s3):
    bucket = s3.new_bucket(
        "containers", copy_of=prebuilt(polyglot_recipe, code_interpreter_recipe, judge_python_recipe)
    )
    # The longer wait keeps /run_code's tests from depending on speed, as when `polyglot` is first unpacked.
    with Fleet(workspace("containers"), max_processes=256, run_code_queue_s=120, **bucket) as fleet:
        fleet.worker = fleet.start().add_worker("plain", host_cpus=4, host_memory_mib=16384)
        fleet.isolation, fleet.slowness, fleet.bucket = "container", 1, "containers"
        yield fleet


@contextmanager
def farm_in_the_lab(folder, **settings):
    with Fleet(folder, **settings) as fleet:
        fleet.worker, fleet.slowness = fleet.start().add_worker("emulated", "lab", host_memory_mib=3072), 10
        running_labs["lab_farm"] = fleet
        yield fleet


@pytest.fixture(scope="session")
def lab_farm(request, workspace, prebuilt, s3):
    on_kvm = request.config.getoption("--kvm")
    bucket = s3.new_bucket("lab", copy_of=prebuilt(kernel_recipe) if on_kvm else prebuilt(for_lab=True))
    start = farm_on_kvm if on_kvm else farm_in_the_lab
    with start(workspace("lab"), max_processes=256, host_timeout_s=300, **bucket) as fleet:
        fleet.isolation, fleet.bucket = "microvm", "lab"
        yield fleet


@pytest.fixture(scope="session")
def cgroup2_farm(workspace, prebuilt):
    with Fleet(workspace("cgroup2"), max_processes=256, object_store=prebuilt(for_lab=True)) as fleet:
        fleet.worker = fleet.start().add_worker("emulated", "lab", lab_backend="container", host_memory_mib=3072)
        fleet.isolation, fleet.slowness = "container", 10
        running_labs["cgroup2_farm"] = fleet
        yield fleet


@pytest.fixture(params=FARMS)
def farm(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def sandbox(farm):
    with farm.client.create("base") as created:
        yield created


@pytest.fixture
def box(container_farm):
    """A sandbox for tests that do not depend on the back end."""
    with container_farm.client.create("base") as created:
        yield created


@pytest.fixture(scope="session")
def folder_store(prebuilt):
    return prebuilt()


@pytest.fixture
def own_fleet(workspace, folder_store):
    """Starts fleets without workers, for a test to break."""
    fleets = []

    def start(**settings):
        fleets.append(Fleet(workspace("fleet"), **{"object_store": folder_store, "api_processes": 1, **settings}))
        return fleets[-1].start()

    yield start
    for fleet in fleets:
        fleet.close()
