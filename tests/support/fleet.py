"""A farm of separate processes, each started as an operator would, with `sandfarm serve`."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx

from sandfarm import Client
from sandfarm_cli.hosting.lab.shell import LabShell
from sandfarm_core.sealing import generate_secrets_key
from sandfarm_core.settings import load_settings, variable
from sandfarm_core.store import Store
from sandfarm_core.tenants.keys import generate_api_key
from sandfarm_core.tokens import generate_key_pair
from sandfarm_workers.host.machine import HostFolder
from tests.support.processes import SANDFARM, Service, clean_environment
from tests.support.services import S3_CREDENTIALS, RedisServer, accepts_connections, lasting_port


class Fleet(ExitStack):
    def __init__(self, folder, **settings):
        super().__init__()
        self.folder, self.variables = folder, {}
        self.signing_key, public_key = generate_key_pair()
        self.key, self.api_port = generate_api_key(), lasting_port()
        self.url = f"http://127.0.0.1:{self.api_port}"
        self._settings = {"public_key": public_key, "secrets_key": generate_secrets_key(), "port_domain": "localhost"}
        self._settings |= {"heartbeat_s": 1, "default_memory_mib": 256, **settings}

    def start(self, make_redis=RedisServer):
        self.redis = self._own(make_redis(self.folder))
        self._settings["redis_url"] = self.redis.url
        self.settings = load_settings(self._environment())
        self.store = Store(self.settings)
        self.api = self.add_api("api", self.api_port)
        self.scheduler = self.add_scheduler("scheduler")
        self.client = self.enter_context(Client(self.url, self.key))
        self.http = self.enter_context(self.http_for(self.key))
        self.wait_for_api()
        return self

    def wait_for_api(self):
        self.api.wait_until(lambda: accepts_connections(self.api_port) and self.http.get("/readyz").is_success)

    def add_api(self, name, port):
        api = self._serve(
            name, "api", signing_key=self.signing_key, operator_key=self.key, api_listen=f"127.0.0.1:{port}"
        )
        api.port = port
        return api

    def add_scheduler(self, name):
        return self._serve(name, "scheduler")

    def add_worker(self, name, backend="container", *, wait=True, address="127.0.0.1", **settings):
        gateway_port = lasting_port()
        settings |= {"state_dir": self.folder / name, "host_id": name, "gateway_listen": f"{address}:{gateway_port}"}
        host = HostFolder(load_settings(self._environment(**settings)))
        self.callback(host.clear)
        worker = self._serve(name, "worker", "--backend", backend, **settings)
        if backend == "lab":  # It is slow enough with a core to itself.
            worker.favour()
        worker.host, worker.gateway_port = host, gateway_port
        worker.host_id = name
        if wait:
            worker.wait_until(lambda: self.store.hosts.get(name), within_s=800)
        worker.shell = LabShell(self.folder / name / "lab") if backend == "lab" else _local_shell
        worker.host_root = Path("/var/sandfarm/host") if backend == "lab" else host.root
        return worker

    def http_for(self, key):
        return httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {key}"}, timeout=300, trust_env=False)

    def new_project_key(self, project=None):
        return self.client.request("POST", "/v1/keys", {"project": project or f"p{os.urandom(4).hex()}"})["key"]

    def command(self, *arguments, input=b""):
        env = clean_environment(SANDFARM_URL=self.url, SANDFARM_API_KEY=self.key)
        return subprocess.run([*SANDFARM, *arguments], env=env, input=input, capture_output=True, timeout=300)

    def _environment(self, **settings):
        variables = {variable(name): value for name, value in (self._settings | settings).items()}
        return clean_environment(**variables, **self.variables, **S3_CREDENTIALS)

    def _serve(self, name, *arguments, **settings):
        argv = [*SANDFARM, "serve", *arguments]
        return self._own(Service(argv, self.folder / f"{name}.log", self._environment(**settings)))

    def _own(self, service):
        self.callback(service.stop)
        return service


def _local_shell(script):
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, timeout=60).stdout.strip()


def crash(worker, meanwhile):
    """Stop the worker's own process, run a script on its host, kill the process, and let another start."""
    is_here = worker.shell is _local_shell
    pid = worker.process.pid if is_here else "$(pgrep -P 1 -f 'serve[ ]worker')"
    worker.shell(f"pid={pid}; kill -STOP $pid; {meanwhile}; kill -KILL $pid")
    if is_here:
        worker.process.wait()
        worker.start()


def machine_of(worker, sandbox):
    """The folder of a sandbox's machine, as its host sees it, or None."""
    claim = worker.shell(f"grep -ls {sandbox.id} {worker.host_root}/machines/*/claim.json")
    return Path(claim).parent if claim else None


def leftovers(host):
    """Everything in the kernel and on disk that belongs to machines of a local host."""
    return [thing for things in leftovers_by_kind(host).values() for thing in things]


def leftovers_by_kind(host):
    root, cgroup = str(host.root), f"{host.cgroup.name}/m"  # as the id of each machine begins
    hierarchies = [Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").iterdir()]
    tables = [read_or_empty(Path(f"/proc/{pid}/mountinfo")) for pid in ("self", *host.keeper.cgroup.pids())]
    ours, *keepers = (table.splitlines() for table in tables)
    return {
        "files": [*host.machines.glob("*"), *host.gateway.glob("*")],
        "cgroups": [path for hierarchy in hierarchies for path in hierarchy.glob(f"{cgroup}*/")],
        "mounts": [line for line in ours if f"{root}/machines" in line],
        "namespaces": [line for table in keepers for line in table if " nsfs " in line],
        "loop devices": [p for p in Path("/sys/block").glob("loop*/loop/backing_file") if root in read_or_empty(p)],
        "processes": [path.parent for path in Path("/proc").glob("[0-9]*/cgroup") if is_live_member(path, cgroup)],
    }


def is_live_member(cgroup_file, cgroup):
    return cgroup in read_or_empty(cgroup_file) and bool(read_or_empty(cgroup_file.with_name("cmdline")))


def read_or_empty(path):
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
