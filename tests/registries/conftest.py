"""One farm, and registries on loopback. A registry has mirrors only under its other name, with `localhost`."""

import base64
import os
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from sandfarm_cli.hosting.embedded.supervisor import free_port
from tests.support.fleet import Fleet
from tests.support.processes import SANDFARM, clean_environment
from tests.support.registry import Front, Registry, tar_of

ANONYMOUS = {None, "Basic Og=="}  # skopeo meets a challenge with an empty user and password.
CHALLENGE = 401, {"WWW-Authenticate": 'Basic realm="test"'}, b""


def mirrored(name):
    return name.replace("127.0.0.1", "localhost")


def basic(username, password):
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def push_tiny(registry, name=None):
    name = name or f"tiny-{os.urandom(4).hex()}"
    return registry.push(f"{name}:1", tar_of({"name": name}))


def at(server, image):
    return f"{server.address}/{image.partition('/')[2]}"


def log_of(client, build_id):
    return "\n".join(line.text for line in client.templates.logs(build_id))


@pytest.fixture(scope="package")
def servers(workspace):
    with ExitStack() as stack:

        def own(server):
            stack.callback(server.stop)
            return server

        public, locked = own(Registry(workspace("public"))), own(Registry(workspace("locked"), locked=True))
        cache = own(Registry(workspace("cache"), mirror_of=public.address))
        yield SimpleNamespace(public=public, locked=locked, cache=cache, front=own(Front(public)))


@pytest.fixture(scope="package")
def importers(workspace, folder_store, servers):
    public, locked, dead = (
        mirrored(servers.public.address),
        mirrored(servers.locked.address),
        f"127.0.0.1:{free_port()}",
    )
    settings = {
        "insecure_registries": ",".join([*(each.address for each in vars(servers).values()), public, locked]),
        "registry_mirrors": f"{public}={dead}, {public}={servers.cache.address}, {locked}={servers.front.address}/copy",
    }
    with Fleet(workspace("importers"), object_store=folder_store, pool_size=0, api_processes=1, **settings) as fleet:
        fleet.worker = fleet.start().add_worker("importer", host_cpus=8, host_memory_mib=16384)
        yield fleet


@pytest.fixture
def front(importers, servers):
    yield servers.front
    servers.front.reset()
    for key in importers.redis.client.keys("sf:registry-pace:*"):
        importers.redis.client.delete(key)


@pytest.fixture
def project_farm(importers):
    return importers


@pytest.fixture
def operator(importers):
    yield importers.client
    for login in importers.client.registries.list():
        importers.client.registries.logout(login.registry, shared=login.shared)


@pytest.fixture
def env(importers, key):
    return clean_environment(SANDFARM_URL=importers.url, SANDFARM_API_KEY=key)


@pytest.fixture
def command(env, tmp_path):
    def run(*arguments, input=""):
        argv = [*SANDFARM, *map(str, arguments)]
        return subprocess.run(argv, env=env, cwd=tmp_path, input=input, capture_output=True, text=True, timeout=300)

    return run
