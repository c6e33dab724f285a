"""Debian's Docker engine as a peer. It runs in a network namespace of its own, which has no route out."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path

from bench.namespaces import Namespace
from bench.trials import require_output
from sandfarm_core.programs import search_path
from sandfarm_workers.host.programs import run

UNPACKED = Path(__file__).parents[1] / ".cache" / "docker"
_CONTAINERDS_OWN = Path("/opt/containerd")  # It makes this wherever its other folders are.
WITHOUT_NETWORK = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
_START_S, _RUN_S = 120, 600
_WITH_OWN_RUN_FOLDER = 'mount -t tmpfs run /run && exec dockerd "$@"'


def fetch_engine() -> None:
    """It is only unpacked, since installing it would start a service. Call this while the mirror can be reached."""
    if not UNPACKED.exists():
        with tempfile.TemporaryDirectory(dir=UNPACKED.parent) as scratch:
            run("apt-get", "-qq", "download", "docker.io", "containerd", "tini", cwd=scratch)
            for package in Path(scratch).glob("*.deb"):
                run("dpkg-deb", "--extract", package, Path(scratch, "root"))
            Path(scratch, "root").rename(UNPACKED)


class Docker(ExitStack):
    def __init__(self, folder: Path, namespace: Namespace | None, *options: str) -> None:
        """`env` leads its command to it. Without a namespace it has no network of its own, and touches no firewall."""
        super().__init__()
        folder.mkdir()
        if not _CONTAINERDS_OWN.exists():
            self.callback(shutil.rmtree, _CONTAINERDS_OWN, ignore_errors=True)
        address = f"unix://{folder}/docker.sock"
        path = os.pathsep.join([f"{UNPACKED}/usr/bin", f"{UNPACKED}/usr/sbin", search_path()])
        self.env = {"PATH": path, "DOCKER_HOST": address, "HOME": str(folder)}
        (folder / "daemon.json").write_text(f'{{"deprecated-key-path": "{folder}/key.json"}}')  # or it is in /etc
        places = ["--host", address, "--data-root", f"{folder}/data", "--config-file", f"{folder}/daemon.json"]
        argv = ["unshare", "--mount", "sh", "-c", _WITH_OWN_RUN_FOLDER, "sh", *places, *options]
        argv += [] if namespace else WITHOUT_NETWORK
        with namespace.entered() if namespace else nullcontext(), (folder / "log").open("wb") as log:
            self._engine = subprocess.Popen(argv, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.callback(self._engine.wait)
        self.callback(self._engine.terminate)
        deadline = time.monotonic() + _START_S
        while subprocess.run(["docker", "version"], env=self.env, capture_output=True).returncode:
            if self._engine.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise RuntimeError(f"Docker did not start: {(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.2)

    def import_folder(self, root: Path, image: str) -> None:
        with subprocess.Popen(["tar", "--create", "--directory", root, "."], stdout=subprocess.PIPE) as tar:
            subprocess.check_output(["docker", "import", "-", image], stdin=tar.stdout, env=self.env)

    def time_first_output(self, image: str, command: list[str], expected: bytes) -> float:
        """Of `docker run`, which pulls what it lacks. Returns once the container is removed."""
        started = time.perf_counter()
        argv = ["docker", "run", "--rm", image, *command]
        with subprocess.Popen(argv, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
            assert client.stdout
            output = client.stdout.readline()
            elapsed = time.perf_counter() - started
            errors = client.communicate(timeout=_RUN_S)[1]
        require_output(output or errors, expected)
        return elapsed
