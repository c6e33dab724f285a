"""Where the `docker` template runs, and what it gives its containers. No test here builds it."""

import json

import pytest

from sandfarm import Client, SandfarmError
from sandfarm_core.placement.placement import SandboxOrder
from sandfarm_core.records import Shape, Template
from sandfarm_core.states import Isolation
from sandfarm_core.templates.builds import Tag
from sandfarm_guest.docker.runtime import add_trust
from sandfarm_workers.templates.builtin.recipes import built_in_template, docker_recipe


def test_a_farm_of_containers_refuses_it_and_says_why(client):
    for attempt in (
        lambda: client.create("docker"),
        lambda: client.create("docker", isolation="container"),
        lambda: client.jobs.submit("true", template="docker"),
        lambda: client.templates.build("mine", from_template="docker"),
    ):
        with pytest.raises(SandfarmError, match=r"memory_mib=2048, disk_mib=16384.* runs only in a microVM") as refusal:
            attempt()
        assert refusal.value.code == "no_host_fits"


def test_a_build_needs_a_microvm_if_any_of_its_stages_does(container_farm):
    template = Template(name="with-docker", release="with-docker", needs_microvm=True)
    container_farm.store.templates.tags.point(Tag(owner="stages", template=template))
    dockerfile = "FROM with-docker AS first\nFROM base\nCOPY --from=first /out /"

    with (
        Client(container_farm.url, container_farm.new_project_key("stages")) as client,
        pytest.raises(SandfarmError, match="runs only in a microVM"),
    ):
        client.templates.build("mine", dockerfile=dockerfile)


def test_a_dockerfile_that_names_docker_means_the_image(client):
    """One login for two registries is refused before anything is pulled, which shows what each name was taken for."""
    dockerfile = "FROM 127.0.0.1:1/app\nCOPY --from=docker:latest /usr/local/bin/docker /bin/"

    with pytest.raises(SandfarmError, match=r"each of 127\.0\.0\.1:1, docker\.io"):
        client.templates.build("mine", dockerfile=dockerfile, registry_auth={"username": "a", "password": "b"})


def test_it_goes_to_a_microvm_even_if_a_container_would_do(world):
    world.heartbeat("roomy", memory_mib=65536, cpus=64)
    world.heartbeat("small", isolation=Isolation.MICROVM)
    template, shape = built_in_template("docker", docker_recipe("")), Shape(1, 512, 1024)
    order = SandboxOrder(project="p", template=template, shape=shape, lifetime_s=300, isolation=Isolation.CONTAINER)

    assert [world.placement.submit(order, 300).sandbox.host for _ in range(3)] == ["small", "small", None]


def test_a_container_gets_the_sandboxs_roots_unless_it_names_its_own(tmp_path):
    process = {"args": ["é"], "env": ["PIP_CERT=/own.pem"]}
    (tmp_path / "config.json").write_text(json.dumps({"process": process, "mounts": [{"destination": "/dev"}]}))
    (tmp_path / "process.json").write_text(json.dumps(process) + "\n")

    add_trust(["--root", "/run/runc", "create", "--bundle", str(tmp_path), "id"])
    add_trust(["--root", "/run/runc", "exec", "--process", str(tmp_path / "process.json"), "--detach", "id"])

    container, further = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("config", "process"))
    assert further == container["process"]
    assert further["args"] == ["é"]
    assert f"SSL_CERT_FILE={container['mounts'][1]['destination']}" in further["env"]
    assert [entry for entry in further["env"] if entry.startswith("PIP_CERT=")] == ["PIP_CERT=/own.pem"]
