"""Inspect's provider, where Docker Compose runs a sample's services in a microVM."""

import pytest

from sandfarm_workers.templates.builtin.recipes import docker_recipe
from tests.harnesses.inspect_support import (
    Driver,
    Raised,
    assert_keeps_the_contract,
    farm_variables,
    leftovers,
    write,
)
from tests.support.fleet import Fleet
from tests.support.registry import busybox_layer

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

DOCKERFILE = """
FROM scratch
ADD busybox.tar /
RUN mkdir -p /usr /home/app && ln -s /bin /usr/bin && mkdir -m 1777 /tmp && chown 1000 /home/app \\
    && printf 'root:x:0:0::/:/bin/sh\\napp:x:1000:1000::/home/app:/bin/sh\\n' > /etc/passwd \\
    && printf 'root:x:0:\\napp:x:1000:\\n' > /etc/group
COPY . /context
RUN cp /context/adduser /bin && chmod +x /bin/adduser
"""
# As much of it as the self-check calls. Debian's busybox has none.
ADDUSER = '#!/bin/sh\n[ "$4" ] && echo "$4:x:$((2000 + $(wc -l < /etc/passwd))):2000::/:/bin/sh" >> /etc/passwd\n'
COMPOSE = """
services:
  server:
    image: tools
    x-local: true
    command: httpd -f -h /www
    healthcheck: {test: wget -q -O /dev/null 127.0.0.1/page, interval: 2s, retries: 100}
    volumes: ["./site:/www:ro"]
    networks: [inner]
  once:
    image: tools
    command: sh -c 'exit ${SAMPLE_METADATA_CODE:-0}'
    network_mode: none
  agent:
    x-default: true
    image: tools
    build: tools
    command: tail -f /dev/null
    init: true
    user: app
    working_dir: /home/app
    environment: ["FLAG=${SAMPLE_METADATA_FLAG:-}"]
    networks: [inner]
networks:
  inner: {internal: true}
"""


@pytest.fixture(scope="module")
def docker_farm(workspace, prebuilt, s3):
    bucket = s3.new_bucket("inspect-docker", copy_of=prebuilt(docker_recipe, for_lab=True))
    with Fleet(workspace("inspect-docker"), host_timeout_s=300, pool_size=0, **bucket) as fleet:
        fleet.start().add_worker("emulated", "lab", host_memory_mib=3072)
        yield fleet


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    context = {"Dockerfile": DOCKERFILE, "busybox.tar": busybox_layer(), ".dockerignore": "private", "private": ""}
    context["adduser"] = ADDUSER
    files = {"compose.yaml": COMPOSE, "site/page": "served"} | {f"tools/{name}": each for name, each in context.items()}
    return write(tmp_path_factory.mktemp("project"), files)


@pytest.fixture(scope="module")
def inspect(docker_farm, tmp_path_factory):
    with Driver(folder := tmp_path_factory.mktemp("driver")) as driver:
        driver.configure(folder, farm_variables(docker_farm, docker_farm.key, memory_mib=1024, disk_mib=2048))
        yield driver
        driver.finish()
    assert leftovers(docker_farm.client) == []


def test_services_reach_each_other_in_a_microvm_without_a_network(inspect, docker_farm, config):
    sample = inspect.sample(config, flag="$odd 'flag'")
    client = docker_farm.client

    assert sample.services == ["agent", "server"]
    assert sample.sh("wget -q -O - server/page; echo; echo $FLAG; id -un; pwd; ls /context").splitlines() == [
        *("served", "$odd 'flag'", "app", "/home/app", "Dockerfile", "adduser", "busybox.tar")
    ]
    assert client.request("GET", f"/v1/sandboxes/{sample.id}/network")["network"] == "none"
    with pytest.raises(Raised, match=r"^PermissionError"):
        sample["server"].write_file("/www/page", "changed")
    assert_keeps_the_contract(sample)

    client.get(sample.id).run("docker kill inspect-server-1")
    with pytest.raises(Raised, match=r"^SandboxUnavailableError: .*inspect-server-1 is not running"):
        sample["server"].exec(["true"])
    inspect.end(sample.id)


def test_a_service_that_fails_fails_its_sample_and_nothing_is_built_again(inspect, docker_farm, config):
    with pytest.raises(Raised, match="service once ended with code 3"):
        inspect.sample(config, code=3)

    assert len(docker_farm.client.snapshots.list()) == 1
    assert docker_farm.client.list(state="running") == []
