import pytest

from tests.support.fleet import Fleet
from tests.support.registry import Registry, busybox_layer


@pytest.fixture(scope="package")
def registry(workspace):
    server = Registry(workspace("registry"))
    yield server
    server.stop()


@pytest.fixture(scope="package")
def locked_registry(workspace):
    server = Registry(workspace("registry"), locked=True)
    yield server
    server.stop()


@pytest.fixture(scope="package")
def busybox(registry):
    return registry.push("busybox:1", busybox_layer())


@pytest.fixture(scope="package")
def builders(workspace, folder_store, registry, locked_registry):
    """A farm that may pull from both registries."""
    settings = {"insecure_registries": f"{registry.address},{locked_registry.address}", "api_processes": 1}
    with Fleet(workspace("builders"), object_store=folder_store, pool_size=0, **settings) as fleet:
        fleet.worker = fleet.start().add_worker("builder", host_cpus=4, host_memory_mib=8192)
        yield fleet


@pytest.fixture
def project_farm(builders):
    return builders
