"""What a user does with a deployed farm, and expects to find again."""

import ssl

import httpx

from sandfarm_core.settings import Settings
from sandfarm_workers.host.machine import HostFolder
from tests.support.processes import ROOT, eventually

EXAMPLE = ROOT / "examples/evaluation"
# Run in a deployment, it fills the bucket from a folder store. There is no way out by which to build `base`.
UPLOAD = """
import pathlib
from sandfarm_core.storage.objects import open_object_store
from sandfarm_core.settings import load_settings
objects, folder = open_object_store(load_settings()), pathlib.Path("/objects")
for path in filter(pathlib.Path.is_file, folder.rglob("*")):
    objects.upload(str(path.relative_to(folder)), path)
"""


def open_hosts(client):
    return {host["id"] for host in client.request("GET", "/v1/hosts")["data"] if host["state"] == "ready"}


def cgroup_of(state_dir):
    return HostFolder(Settings(state_dir=state_dir)).cgroup


def remove_cgroup(state_dir):
    """Sandboxes outlive their worker's container, so a test that fails would leave them."""
    cgroup_of(state_dir).kill(60)
    cgroup_of(state_dir).remove(60)


class Usage:
    def __init__(self, client, hosts):
        """Leaves a sandbox on each of that many hosts, one that is suspended, a job and an evaluation."""
        self.client, self.sandboxes, self.jobs = client, [], []
        self._add_sandbox().suspend()
        self.spread(hosts)
        self.begin_job()
        self.evaluation = client.evaluations.submit(EXAMPLE / "problems.jsonl", EXAMPLE / "samples.jsonl", timeout=2).id
        assert client.evaluations.wait(self.evaluation).state == "succeeded"
        self.results = client.evaluations.results(self.evaluation)
        assert {"passed", "timeout"} <= {result.verdict for result in self.results}

    def spread(self, hosts):
        eventually(lambda: len(open_hosts(self.client)) == hosts, within_s=300)
        while len(self.hosts() - {None}) < hosts:
            assert len(self.sandboxes) < 8 * hosts, "some host gets no sandbox"
            self._add_sandbox()

    def _add_sandbox(self):
        self.sandboxes.append(sandbox := self.client.create(lifetime=3600, memory_mib=256))
        sandbox.files.write("kept", sandbox.id)
        return sandbox

    def hosts(self):
        return {sandbox.refresh().host for sandbox in self.sandboxes}

    def begin_job(self):
        """It is running when this returns, and for some seconds more."""
        self.jobs.append(self.client.jobs.submit(f"sleep 6; echo {len(self.jobs)} | tee out", collect=["out"]).id)
        eventually(lambda: self.client.jobs.get(self.jobs[-1]).state == "running", within_s=300)

    def check(self):
        for sandbox in self.sandboxes:
            assert sandbox.start(["cat", "kept"]).wait().stdout == sandbox.id  # over a websocket
        for number, job in enumerate(self.jobs):
            assert self.client.jobs.wait(job).outcome == "ok"
            assert self.client.jobs.artifact(job, "out") == b"%d\n" % number
        assert self.client.evaluations.results(self.evaluation) == self.results

    def check_port(self, authority):
        """By the port's own name, for which the certificate must be valid."""
        sandbox = self.sandboxes[-1]
        server = sandbox.start(["python3", "-m", "http.server", "8000"])
        eventually(lambda: any(port.listening for port in sandbox.ports.list()))
        url = httpx.URL(sandbox.ports.publish(8000))
        assert url.scheme == "https"
        with httpx.Client(verify=ssl.create_default_context(cafile=authority), trust_env=False) as browser:
            by_name = {"headers": {"Host": url.netloc.decode()}, "extensions": {"sni_hostname": url.host}}
            assert browser.get(url.copy_with(host="127.0.0.1", path="/kept"), **by_name).text == sandbox.id
        server.kill()
