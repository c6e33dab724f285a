"""Docker and Compose inside a microVM, in the lab, under the sandbox's policy."""

import pytest

from sandfarm_workers.templates.builtin.recipes import docker_recipe
from tests.network.conftest import lab_with
from tests.support.internet import SECOND
from tests.support.manual import Reader, edited, examples
from tests.support.registry import busybox_layer

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]  # The first builds the template, and starts it.

IMAGE = "registry.test/busybox:1"
# Busybox verifies no certificate, so the client borrows the sandbox's curl, though not its roots.
COMPOSE = f"""
services:
  web:
    build: .
    command: httpd -f -p 8000 -h /site
    ports: ["8080:8000"]
  client:
    image: {IMAGE}
    command: sleep 9999
    volumes: ["/usr:/sandbox:ro"]
"""
DOCKERFILE = f"""
FROM {IMAGE}
RUN mkdir /site && wget -O /site/index.html http://allowed.test/ && cmp /dev/sandfarm-roots.pem "$SSL_CERT_FILE"
"""
CURL = (
    "/sandbox/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 --library-path /sandbox/lib/x86_64-linux-gnu /sandbox/bin/curl"
)


def output(sandbox, command, **options):
    result = sandbox.run(command, timeout=1200, **options)
    assert result.exit_code == 0, result.stdout + result.stderr
    return result.stdout


def from_client(sandbox, script):
    return output(sandbox, ["docker", "exec", "user-client-1", "sh", "-c", script])


@pytest.fixture(scope="module")
def lab(shared_internet, workspace, prebuilt):
    objects = prebuilt(docker_recipe, for_lab=True)
    with lab_with(shared_internet, workspace("docker-lab"), objects) as fleet, shared_internet.farm_side.entered():
        shared_internet.start_registry().push("busybox:1", busybox_layer())
        yield fleet


@pytest.fixture(scope="class")
def composed(lab):
    """A sandbox in which both services run."""
    with lab.client.create("docker", network={"allow": ["registry.test", "allowed.test"]}, lifetime=7200) as sandbox:
        sandbox.files.write("compose.yaml", COMPOSE)
        sandbox.files.write("Dockerfile", DOCKERFILE)
        output(sandbox, "docker compose up --detach")
        yield sandbox


class TestTwoServices:
    def test_services_reach_each_other_and_what_the_policy_allows(self, composed):
        assert from_client(composed, "until wget -qO- web:8000; do sleep 1; done") == "this is allowed.test"
        assert from_client(composed, f"{CURL} -sS https://allowed.test/") == "this is allowed.test"
        assert output(composed, "curl -sS localhost:8080") == "this is allowed.test"
        assert ("allowed", "https", "registry.test") in {
            (e.verdict, e.protocol, e.host) for e in composed.network.log()
        }

    def test_neither_services_nor_pulls_reach_what_the_policy_denies(self, composed, internet):
        tries = f"wget -O- http://second.test/; wget -O- http://{SECOND}/; ping -c 1 -W 5 {SECOND}; true"

        seen = from_client(composed, f"({tries}) 2>&1; {CURL} -sS https://second.test/")
        pulled = composed.run("docker pull second.test/busybox:1", user="root", timeout=1200)

        assert seen.count("403 Forbidden") == 2
        assert "0 packets received" in seen
        assert pulled.exit_code == 1
        assert "no rule allows second.test:443" in pulled.stderr
        assert (internet.forbidden_packets(), internet.queries) == (0, [])
        assert ("refused", "dns", "second.test") in {(e.verdict, e.protocol, e.host) for e in composed.network.log()}

    def test_root_has_nftables_and_the_engine_has_an_overlay(self, composed):
        assert "masquerade" in output(composed, "nft list ruleset", user="root").lower()
        assert output(composed, "docker info --format {{.Driver}}", user="root") == "overlay2\n"

    def test_containers_outlast_a_suspension_and_images_a_wake_from_the_disk(self, composed):
        composed.suspend()
        assert from_client(composed, "wget -qO- web:8000") == "this is allowed.test"

        composed.suspend(memory=False)
        assert (
            output(composed, "start-docker && docker run --rm user-web cat /site/index.html") == "this is allowed.test"
        )


def test_the_examples_of_the_manual_run(lab, tmp_path):
    (command,), (program,) = examples(__file__, "sh"), examples(__file__, "python")
    reader = Reader(tmp_path)
    reader.connect(lab.url, lab.key)

    assert "Docker Compose version" in reader.run(command)
    assert "localhost" in reader.run(edited(program, {"registry.example.com": "registry.test"}), "python")
