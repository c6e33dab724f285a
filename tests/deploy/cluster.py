"""A real Kubernetes cluster of two nodes and an ingress controller, in namespaces that have no way out."""

import json
import os
import shutil
import signal
import ssl
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from bench.docker import UNPACKED, fetch_engine
from bench.namespaces import Namespace
from sandfarm_core.programs import search_path
from sandfarm_workers.host.cgroups import ROOT as CGROUPS
from sandfarm_workers.host.cgroups import Cgroup, is_v2
from sandfarm_workers.host.programs import run
from tests.deploy.images import TOOLS
from tests.support.processes import ROOT, Service, eventually, output_of

NODES = ["first", "second"]
_CONTROL, _SERVICES, _TOKEN = "10.50.0.1", "10.96.0.0/24", "the-administrators-token"
_PLUGINS = ROOT / ".cache/cni"
# A kubelet would set these for the whole machine. It is shown files that hold what it wants.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_NODE = """hostname "$1"; cd "$2"
mount -t tmpfs run /run; mount -t tmpfs opt /opt; mount -t sysfs sys sys
for folder in class/net devices/virtual/net; do mount --bind sys/$folder /sys/$folder; done
mount --bind lib /var/lib; mount --bind log /var/log; mount --make-rshared /
for file in $(cd sysctls; find . -type f); do mount --bind sysctls/$file /proc/sys/$file; done
echo 1 > /proc/sys/net/ipv4/ip_forward
exec containerd --config containerd.toml"""
_CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "stand-in/pause:1"
restrict_oom_score_adj = true
cni = {{bin_dir = "{plugins}/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""


class Cluster(ExitStack):
    """Calling it runs kubectl. The caller's thread is in the cluster's network, with the Ingress at 127.0.0.1:443."""

    def __init__(self, folder, images, namespace):
        super().__init__()
        self._folder, self._images, self._namespace = folder, images, namespace
        self._env = {"PATH": os.pathsep.join([str(TOOLS), f"{UNPACKED}/usr/bin", search_path()]), "HOME": str(folder)}
        self._env["KUBECONFIG"] = self._kubeconfig = str(folder / "kubeconfig")

    def __enter__(self):
        try:
            _fetch_runtime()
            self._network = self.enter_context(Namespace())
            self.enter_context(self._network.entered())
            self._network.ip("link add lan type bridge", f"address add {_CONTROL}/24 dev lan", "link set lan up")
            self._start_control_plane()
            for number, name in enumerate(NODES, start=2):
                self._start_node(name, number)
            eventually(lambda: self.field("nodes", "{.items[*].metadata.name}").split() == NODES, within_s=300)
            self("wait", "--for=condition=Ready", "--timeout=5m", "nodes", "--all")
            self.callback(lambda: (self._folder / "pods.log").write_text(self("describe", "pods")))
        except BaseException:
            self.close()
            raise
        return self

    def __call__(self, *arguments):
        return output_of("kubectl", f"--namespace={self._namespace}", *arguments, env=self._env)

    def field(self, kind, path, *options):
        return self("get", kind, f"--output=jsonpath={path}", *options)

    def make_certificate(self, name, subjects):
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", f"/CN={name}"]
        run("openssl", *request, "-addext", f"subjectAltName={subjects}", "-out", certificate, "-keyout", key)
        return certificate, key

    def _serve(self, name, *argv):
        service = Service(["env", *argv], self._folder / f"{name}.log", self._env)
        self.callback(service.kill)
        return service

    def _start_control_plane(self):
        folder, server = self._folder, f"https://{_CONTROL}:6443"
        certificate, key = self.make_certificate("control", f"IP:{_CONTROL}")
        (folder / "tokens.csv").write_text(f"{_TOKEN},admin,admin,system:masters\n")
        self("config", "set-cluster", "test", f"--server={server}", f"--certificate-authority={certificate}")
        self("config", "set-credentials", "admin", f"--token={_TOKEN}")
        self("config", "set-context", "test", "--cluster=test", "--user=admin")
        self("config", "use-context", "test")
        self._serve("etcd", "etcd", f"--data-dir={folder}/etcd")
        api_server = self._serve(
            *("kube-apiserver", "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--allow-privileged"),
            *(f"--advertise-address={_CONTROL}", f"--service-cluster-ip-range={_SERVICES}"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}", "--authorization-mode=RBAC"),
            *(f"--token-auth-file={folder}/tokens.csv", f"--service-account-issuer={server}"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        )
        with httpx.Client(verify=ssl.create_default_context(cafile=certificate), trust_env=False) as http:
            api_server.wait_until(lambda: _is_ready(http, server))
        for name in ("kube-controller-manager", "kube-scheduler"):
            self._serve(name, name, f"--kubeconfig={self._kubeconfig}", "--leader-elect=false", "--secure-port=0")
        quiet = ["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--log.level=INFO"]
        ingress = ["--entryPoints.websecure.address=127.0.0.1:443", "--providers.kubernetesIngress"]
        self._serve("traefik", "traefik", *quiet, *ingress)

    def _start_node(self, name, number):
        folder, address, pods = self._folder / name, f"10.50.0.{number}", f"10.244.{number}.0/24"
        cgroup = Cgroup(f"sandfarm-test-node-{os.getpid()}-{name}", CGROUPS)
        _write_node_files(folder, address, pods, cgroup)
        self.callback(_remove_node_cgroup, cgroup)
        network = self.enter_context(Namespace())
        network.ip(f"link add eth0 type veth peer name {name} netns /proc/{os.getpid()}/fd/{self._network._fd}")
        network.ip(f"address add {address}/24 dev eth0", "link set eth0 up", f"route add default via {_CONTROL}")
        self._network.ip(f"link set {name} master lan up", f"route add {pods} via {address}")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # of the cluster's network, which this thread is in
        with network.entered():
            apart = ["unshare", "--mount", "--uts", "sh", "-ec", _NODE, "sh", name, folder]
            containerd = self._serve(f"{name}-containerd", *apart)
        containerd.wait_until(lambda: "containerd successfully booted" in containerd.output())
        self.callback(_end_shims, os.readlink(f"/proc/{containerd.process.pid}/ns/mnt"))
        inside = ["nsenter", f"--target={containerd.process.pid}", "--mount", "--uts", "--net"]
        output_of(*inside, "ctr", "--namespace=k8s.io", "images", "import", self._images, env=self._env)
        kubeconfig = f"--kubeconfig={self._kubeconfig}"
        kubelet = [f"--config={folder}/kubelet.json", f"--node-ip={address}"]
        self._serve(f"{name}-kubelet", *inside, "kubelet", kubeconfig, *kubelet)
        as_it_is = ["--conntrack-max-per-core=0", "--oom-score-adj=0"]  # The first is the whole machine's.
        self._serve(f"{name}-kube-proxy", *inside, "kube-proxy", kubeconfig, *as_it_is)


def _is_ready(http, server):
    with suppress(httpx.TransportError):
        return http.get(f"{server}/readyz").is_success


def _write_node_files(folder, address, pods, cgroup):
    for name in ("cni", "lib", "log", "sys"):
        (folder / name).mkdir(parents=True)
    for name, value in _SYSCTLS.items():
        (folder / "sysctls" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "sysctls" / name).write_text(f"{value}\n")
    (folder / "containerd.toml").write_text(_CONTAINERD.format(plugins=_PLUGINS, folder=folder))
    ipam = {"type": "host-local", "subnet": pods, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
    (folder / "cni/pods.conflist").write_text(json.dumps(network))
    cgroup.unified.mkdir()
    for hierarchy in [] if is_v2() else CGROUPS.iterdir():
        (hierarchy / cgroup.name).mkdir(exist_ok=True)
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": address,
        "authentication": {"webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupRoot": f"/{cgroup.name}",
        "evictionHard": {"memory.available": "100Mi"},
        "failCgroupV1": False,
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": f"{folder}/plugins",
    }
    (folder / "kubelet.json").write_text(json.dumps(kubelet))


def _remove_node_cgroup(cgroup):
    cgroup.kill(60)
    cgroup.remove(60)


def _end_shims(mounts):
    """containerd leaves a process for each pod. They are those in the node's mount namespace."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "ns/mnt") == mounts:
                os.kill(int(process.name), signal.SIGKILL)


def _fetch_runtime():
    fetch_engine()
    if not (_PLUGINS / "usr").exists():
        shutil.rmtree(_PLUGINS, ignore_errors=True)
        _PLUGINS.mkdir()
        run("apt-get", "-qq", "download", "containernetworking-plugins", cwd=_PLUGINS)
        run("dpkg-deb", "--extract", *_PLUGINS.glob("*.deb"), _PLUGINS)
