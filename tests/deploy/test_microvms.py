"""The worker's image runs Firecracker, started by Compose on a Docker engine in the lab."""

import json
import shutil

import pytest

from bench.docker import UNPACKED, WITHOUT_NETWORK
from sandfarm_cli.hosting.lab.image import FIRECRACKER, SHARED_OBJECTS
from tests.deploy.conftest import needs
from tests.deploy.images import Engine
from tests.deploy.usage import open_hosts
from tests.support.fleet import Fleet
from tests.support.processes import ROOT, eventually, output_of

pytestmark = [needs("docker-compose"), pytest.mark.full, pytest.mark.timeout(3000)]

SHARED = f"{SHARED_OBJECTS}/engine"  # The lab's folder of objects is its only view of this machine.
WORDS = f"""export PATH=$PATH:/var/engine/usr/bin:/var/engine/usr/sbin HOME=/var/engine
cd {SHARED}; compose() {{ docker-compose --file docker-compose.yml --file lab.yml --env-file secrets.env "$@"; }}
"""
# The lab's own worker makes way, and what it was told goes to the container's.
START_ENGINE = f"""cp -a {SHARED}/programs /var/engine; ln -s /run /var/run; mkdir -p /var/lib/docker
mount -o loop data.ext4 /var/lib/docker
mount -t tmpfs idle /opt/code/sandfarm_cli; echo 'import signal; signal.pause()' > /opt/code/sandfarm_cli/__main__.py
pkill -f '[s]erve worker'; while pgrep -f '[s]andfarm_workers' > /dev/null; do sleep 1; done
echo '{{"deprecated-key-path": "/var/engine/key.json"}}' > /var/engine/daemon.json
LD_LIBRARY_PATH=/var/engine/lib dockerd --config-file /var/engine/daemon.json {" ".join(WITHOUT_NETWORK)} > log 2>&1 &
until docker version; do sleep 3; done"""
WAIT_FOR_WORKER = """worker=$(docker ps --all --quiet)
until docker logs $worker 2>&1 | grep 'worker ready'; do
  [ $(docker inspect --format '{{.RestartCount}}' $worker) = 0 ] || { docker logs $worker; exit 1; }
  sleep 10
done"""


def share_engine(folder, images, secrets_file):
    shutil.copytree(UNPACKED / "usr", folder / "programs/usr", symlinks=True, ignore=shutil.ignore_patterns("share"))
    shutil.copy(shutil.which("docker-compose"), folder / "programs/usr/bin")
    (folder / "programs/lib").mkdir()
    for line in output_of("ldd", UNPACKED / "usr/sbin/dockerd").splitlines():
        if "devmapper" in line:  # The lab has the others.
            shutil.copy(line.split()[2], folder / "programs/lib")
    for file in (ROOT / "docker-compose.yml", secrets_file):
        shutil.copy(file, folder)
    with Engine(scratch := folder / "scratch", None) as docker:  # The lab would take ten minutes to load the image.
        docker("load", "--input", images.with_name("worker.tar"))
    output_of("mkfs.ext4", "-q", "-d", scratch / "data", folder / "data.ext4", "3g")
    shutil.rmtree(scratch)


def test_a_containerised_worker_runs_microvms_and_is_restarted_among_them(images, secrets_file, workspace, prebuilt):
    objects = prebuilt(for_lab=True)
    share_engine(objects / "engine", images, secrets_file)
    with Fleet(workspace("docker-lab"), object_store=objects, host_timeout_s=900, pool_size=0) as fleet:
        lab = fleet.start().add_worker("emulated", "lab", host_memory_mib=2048)
        client = fleet.client

        def shell(script):
            """The script runs in the background, since it may take longer than the lab's shell waits."""
            (objects / "engine/script").write_text(WORDS + script)
            (done := objects / "engine/status").unlink(missing_ok=True)
            lab.shell(f"(sh -e {SHARED}/script > {SHARED}/output 2>&1; echo $? > {SHARED}/status) &")
            status = eventually(lambda: done.exists() and done.read_text(), within_s=1200)
            output = (objects / "engine/output").read_text()
            assert status == "0\n", output
            return output

        def start_worker(*options, **changes):
            lines = lab.shell(". /opt/environment; env | grep ^SANDFARM_ | grep -v STATE_DIR").splitlines()
            settings = dict(line.split("=", 1) for line in lines) | {"SANDFARM_HOST_ID": "contained"}
            volumes = [f"{path}:{path}" for path in (FIRECRACKER, SHARED_OBJECTS)]
            worker = {"environment": settings | {"SANDFARM_S3_ENDPOINT": ""}, "volumes": volumes, **changes}
            worker["healthcheck"] = {"disable": True}  # It would use half of the lab's CPU.
            services = {name: {"network_mode": "host"} for name in ("worker", "scheduler", "redis", "s3")}
            services["worker"] |= worker  # The lab's kernel has no bridges.
            (objects / "engine/lab.yml").write_text(json.dumps({"services": services}))
            shell(f"compose up --detach --no-build --no-deps {' '.join(options)} worker")
            shell(WAIT_FOR_WORKER)
            eventually(lambda: "contained" in open_hosts(client), within_s=120)

        def create():
            sandbox = client.create(lifetime=3600)
            assert (sandbox.isolation, sandbox.refresh().host) == ("microvm", "contained")
            sandbox.run("echo in memory > /dev/shm/kept; echo on disk > kept; setsid sleep 3600 > /dev/null 2>&1 &")
            return sandbox

        def is_whole(sandbox):
            return sandbox.run("cat /dev/shm/kept kept; pgrep -c sleep").stdout == "in memory\non disk\n1\n"

        shell(START_ENGINE)
        client.request("POST", "/v1/hosts/emulated/drain")
        start_worker()
        running, suspended = create(), create()
        suspended.suspend()
        started_at = running.refresh().started_at

        shell("docker rm --force $(docker ps --quiet)")  # with SIGKILL
        start_worker()
        assert is_whole(running)
        assert running.refresh().started_at == started_at
        suspended.wake()
        assert is_whole(suspended)
        suspended.delete()

        # In a PID namespace of its own, the worker cannot see KVM's threads in a microVM's cgroup.
        start_worker("--force-recreate", pid="")
        assert running.refresh().state == "suspended"
        assert is_whole(running)
        running.delete()
        assert (
            shell("docker inspect --format '{{.RestartCount}} [{{.HostConfig.PidMode}}]' $(docker ps --quiet)")
            == "0 []\n"
        )
        eventually(lambda: not lab.shell("pgrep firecracker"))
