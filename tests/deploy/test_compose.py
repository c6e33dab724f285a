"""docker-compose.yml, as Compose reads it and on a real engine, whose network has no way out."""

import json
import re
import shutil
import stat
import subprocess
from contextlib import ExitStack
from shlex import quote

import pytest

from bench.namespaces import Namespace
from sandfarm import Client
from sandfarm_core.sealing import Sealer
from sandfarm_core.tenants.keys import generate_api_key
from sandfarm_core.tokens import Signer
from tests.deploy.conftest import needs, read_secrets
from tests.deploy.images import Engine
from tests.deploy.usage import UPLOAD, Usage, cgroup_of, open_hosts, remove_cgroup
from tests.support.manual import edited, examples
from tests.support.processes import ROOT, clean_environment, eventually, output_of

pytestmark = needs("docker-compose")


def compose_command(secrets_file):
    return ["docker-compose", "--file", ROOT / "docker-compose.yml", "--env-file", secrets_file]


def start_sleeping(sandbox):
    command = sandbox.start("sleep 3600", detached=True)
    command.detach()
    return command.session_id


class Project(ExitStack):
    """A checkout and an engine that has the images. Calling it runs Compose."""

    def __init__(self, folder, images):
        super().__init__()
        self.checkout = folder / "checkout"
        shutil.copytree(ROOT / "deploy", self.checkout / "deploy")
        shutil.copy(ROOT / "docker-compose.yml", self.checkout)
        self.network = self.enter_context(Namespace())
        self.docker = self.enter_context(Engine(folder / "engine", self.network))
        self.docker.env |= {"SANDFARM_HOST_CPUS": "2", "SANDFARM_HOST_MEMORY_MIB": "4096"}
        (plugins := folder / "engine/.docker/cli-plugins").mkdir(parents=True)
        (plugins / "docker-compose").symlink_to(shutil.which("docker-compose"))
        self._volume = folder / "engine/data/volumes/sandfarm_workers/_data"
        self.callback(lambda: list(map(remove_cgroup, self.state_dirs())))
        self.callback(self, "down", "--timeout=1")
        self.callback(lambda: (folder / "compose.log").write_text(self("logs")))
        self.docker("load", "--input", images)

    def __call__(self, *arguments):
        return self.docker("compose", *arguments, cwd=self.checkout)

    def follow(self, example):
        return output_of("sh", "-ec", example, env=clean_environment(**self.docker.env), cwd=self.checkout)

    def state_dirs(self):
        return [f"/var/lib/sandfarm/{folder.name}" for folder in self._volume.glob("*")]


@pytest.mark.full
@pytest.mark.timeout(2400)
def test_a_farm_loses_nothing_when_each_container_is_killed_and_replaced(images, workspace, folder_store, monkeypatch):
    start, use, scale, upgrade = examples(__file__, "sh")
    fill_bucket = f"docker compose run --rm --user=0 --volume={folder_store}:/objects api python -c {quote(UPLOAD)}"
    with Project(workspace("compose"), images) as compose, compose.network.entered(), ExitStack() as cleanup:
        compose.follow(edited(start, {"docker compose up": f"{fill_bucket}\ndocker compose up"}))
        assert compose.follow(use) == "42\n"
        compose.follow(scale)
        monkeypatch.setenv("SSL_CERT_FILE", str(authority := compose.checkout / "deploy/authority.crt"))
        key = read_secrets(compose.checkout / ".env")["SANDFARM_OPERATOR_KEY"]
        client = cleanup.enter_context(Client("https://localhost:8443", key, retry_for=120))
        usage = Usage(client, hosts=3)
        usage.check_port(authority)
        hosts = open_hosts(client)
        running = [(sandbox, start_sleeping(sandbox)) for sandbox in usage.sandboxes[1:]]

        for service in ("worker", "api", "scheduler", "redis", "s3", "tls"):
            usage.begin_job()
            compose.docker("rm", "--force", *compose("ps", "--quiet", service).split())  # with SIGKILL
            compose("up", "--wait")
            usage.check()
        assert open_hosts(client) == hosts
        assert all(sandbox.process(command).exit_code is None for sandbox, command in running)

        usage.begin_job()
        compose.follow(edited(upgrade, {"docker compose build\n": "", "--no-deps": "--no-deps --force-recreate"}))
        usage.check()
        assert len(open_hosts(client)) == 3

        compose("up", "--wait", "--scale=worker=1")
        eventually(lambda: usage.hosts() == open_hosts(client))  # They have moved, with nobody using them.

        unit = (ROOT / "deploy/docker/sandfarm-compose@.service").read_text()
        start_unit, stop_unit = re.findall(r"(?m)^Exec\w+=(.*)", unit)
        compose.follow(stop_unit)
        assert not any(cgroup_of(state_dir).unified.exists() for state_dir in compose.state_dirs())
        compose.follow(start_unit)
        usage.check()

        compose("down")
        assert len(compose.state_dirs()) == 3
        assert not any(cgroup_of(state_dir).unified.exists() for state_dir in compose.state_dirs())
        compose("up", "--wait")
        usage.check()


BUILD = """
from pathlib import Path
from sandfarm_core.storage.objects import FolderStore
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.machines import kernel, tools
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.storage.chunk_store import ChunkStore
from sandfarm_workers.templates.builtin.recipes import base_recipe
artifacts = Artifacts(ChunkStore(FolderStore(Path("/state/objects")), Cache(Path("/state/cache"))), lambda _: None)
for recipe in (base_recipe(""), tools.tools_recipe(artifacts, "", artifacts.get(kernel.kernel_recipe("")))):
    print(*(file.name for file in artifacts.get(recipe).folder.glob("*.squashfs")))
"""


@pytest.mark.full
@pytest.mark.timeout(2400)
def test_the_workers_image_can_build_what_a_new_farm_needs(images, workspace):
    """The farm above cannot reach Debian's mirror, and is given these."""
    with Engine(workspace("first-start") / "engine", None) as docker:
        docker("load", "--input", images.with_name("worker.tar"))
        options = ["--rm", "--privileged", "--pid=host", "--network=host", "--volume=/state"]

        built = docker("run", *options, "sandfarm-worker", "python", "-c", BUILD, timeout=1800)

    assert built.split() == ["image.squashfs"] * 2


def test_new_secrets_are_private_and_valid_and_never_replace_others(secrets_file):
    secrets = read_secrets(secrets_file)
    Signer(secrets["SANDFARM_SIGNING_KEY"], secrets["SANDFARM_PUBLIC_KEY"])  # It refuses keys that are no pair.
    assert len(Sealer(secrets["SANDFARM_SECRETS_KEY"]).key_ids) == 1
    assert re.fullmatch(r"e2b_[0-9a-f]+", key := secrets["SANDFARM_OPERATOR_KEY"])
    assert len(key) == len(generate_api_key())

    again = subprocess.run([ROOT / "deploy/make-secrets", secrets_file], capture_output=True, text=True)

    assert (again.returncode, read_secrets(secrets_file)) == (1, secrets)
    assert stat.S_IMODE(secrets_file.stat().st_mode) == 0o600


def test_no_secret_has_a_default(secrets_file, tmp_path):
    secrets = read_secrets(secrets_file)
    for name in secrets.keys() - {"SANDFARM_METRICS_TOKEN"}:  # Without that one, /metrics is off.
        others = tmp_path / "others.env"
        others.write_text("".join(f"{other}={value}\n" for other, value in secrets.items() if other != name))

        argv = [*compose_command(others), "config"]
        done = subprocess.run(argv, env=clean_environment(), capture_output=True, text=True)

        assert done.returncode != 0
        assert name in done.stderr


def test_ports_are_published_on_loopback_and_only_the_api_can_sign(secrets_file):
    text = output_of(*compose_command(secrets_file), "config", "--format=json", env=clean_environment())
    services = json.loads(text)["services"]

    published = {name: port["host_ip"] for name, service in services.items() for port in service.get("ports", [])}
    assert published == {"api": "127.0.0.1", "tls": "127.0.0.1"}
    assert [name for name, service in services.items() if "SANDFARM_SIGNING_KEY" in service["environment"]] == ["api"]
