"""Builds Sandfarm's images as Compose does. No registry is used: the images that they begin with are made here."""

import fcntl
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from bench.docker import Docker, fetch_engine
from sandfarm_workers.images import debian
from tests.support.processes import ROOT, output_of

TOOLS = ROOT / ".cache/cluster/bin"
STAND_INS = {name: f"stand-in/{name.lower().removesuffix('_image')}:1" for name in
             ("DEBIAN_IMAGE", "REDIS_IMAGE", "CADDY_IMAGE", "MICROMAMBA_IMAGE", "PAUSE_IMAGE")}  # fmt: skip
BUILT = ["sandfarm-api", "sandfarm-scheduler", "sandfarm-worker", "sandfarm-s3"]
_KEPT = ROOT / ".cache/images"
# Package mirrors are reached as this machine reaches them.
_ROOTS = "/opt/roots.pem"
_TRUST = " ".join(
    f"{name}={_ROOTS}" for name in ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "CONDA_SSL_VERIFY")
)
_ABOVE_DEBIAN = {
    "REDIS_IMAGE": """RUN apt-get -qq update && apt-get -qq install --yes --no-install-recommends redis-server
        RUN printf '#!/bin/sh\\ncase $1 in -*) set -- redis-server "$@";; esac\\nexec "$@"' > /start && chmod +x /start
        WORKDIR /data
        ENTRYPOINT ["/start"]""",
    "PAUSE_IMAGE": 'ENTRYPOINT ["sh", "-c", "trap exit TERM; sleep infinity & wait"]',  # It holds a pod's namespaces.
    "CADDY_IMAGE": "COPY caddy /usr/bin/",
    "MICROMAMBA_IMAGE": f"""COPY micromamba /usr/bin/
        ENV MAMBA_ROOT_PREFIX=/opt/conda MAMBA_SSL_VERIFY={_ROOTS}
        RUN mkdir -p /opt/conda/conda-meta""",
}
# This engine gives a privileged container every capability, and fails where root itself lacks one, as it may in CI.
_MODEST_RUNC = """#!/bin/sh
for word; do
  case $option in
    --bundle) sed -i 's/"CAP_SYS_RESOURCE",//g' "$word/config.json" ;;
    --process) sed -i 's/"CAP_SYS_RESOURCE",//g' "$word" ;;
  esac
  option=$word
done
exec runc "$@"
"""


class Engine(Docker):
    def __init__(self, folder, namespace, *options):
        fetch_engine()
        (runtime := folder.with_name(f"{folder.name}-runc")).write_text(_MODEST_RUNC)
        runtime.chmod(0o755)
        super().__init__(folder, namespace, f"--add-runtime=modest={runtime}", "--default-runtime=modest", *options)
        self.env |= STAND_INS

    def __call__(self, *arguments, **options):
        return output_of("docker", *arguments, env=self.env, **options).strip()


def save_images(folder, secrets_file):
    """Returns an archive of every image that Compose runs, beside one of the worker's alone."""
    _KEPT.mkdir(exist_ok=True)
    with (_KEPT / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The other process of tests may be building them.
        with Engine(folder / "builder", None, f"--data-root={_KEPT.resolve()}/data") as docker:
            if not set(STAND_INS.values()) <= set(docker("images", "--format={{.Repository}}:{{.Tag}}").split()):
                _make_stand_ins(docker)
            builds = {name.removeprefix("sandfarm-"): {"build": {"network": "host"}} for name in BUILT}
            (folder / "builds.json").write_text(json.dumps({"services": builds}))
            files = ["--file", ROOT / "docker-compose.yml", "--file", folder / "builds.json"]
            output_of(
                "docker-compose",
                *files,
                "--env-file",
                secrets_file,
                "--parallel=1",
                "build",
                env=docker.env,
                timeout=1800,
            )
            run_as_they_are = [STAND_INS[f"{name}_IMAGE"] for name in ("REDIS", "CADDY", "PAUSE")]
            docker("save", "--output", folder / "images.tar", *BUILT, *run_as_they_are)
            docker("save", "--output", folder / "worker.tar", "sandfarm-worker")
            docker("image", "prune", "--force")
    return folder / "images.tar"


def _make_stand_ins(docker):
    with tempfile.TemporaryDirectory(dir=_KEPT) as scratch:
        root, context = Path(scratch, "root"), Path(scratch, "context")
        debian.bootstrap(root, ["apt"], "", configure=True)
        shutil.copy(os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt"), f"{root}{_ROOTS}")
        (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")  # No package starts its service.
        (root / "usr/sbin/policy-rc.d").chmod(0o755)
        with subprocess.Popen(["tar", "-C", root, "-c", "."], stdout=subprocess.PIPE) as tar:
            docker("import", f"--change=ENV {_TRUST}", "-", STAND_INS["DEBIAN_IMAGE"], stdin=tar.stdout)
        context.mkdir()
        for program in (TOOLS / "caddy", shutil.which("micromamba")):
            shutil.copy(program, context)
        for name, steps in _ABOVE_DEBIAN.items():
            (context / "Dockerfile").write_text(f"FROM {STAND_INS['DEBIAN_IMAGE']}\n{steps}\n")
            docker("build", "--network=host", "--tag", STAND_INS[name], context)
