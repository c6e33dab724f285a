"""Where a pull may go, with the real skopeo in its jail. Every server here is on loopback."""

import os
import random
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sandfarm_core.network import reach
from sandfarm_core.network.reach import Surroundings
from sandfarm_core.settings import Settings
from sandfarm_core.templates.builds import Credentials
from sandfarm_core.templates.images import ImageReference
from sandfarm_core.templates.variables import ARCHITECTURE
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.images.jail import JailedFailure, run_jailed
from sandfarm_workers.images.jailer import UID, Cell
from sandfarm_workers.templates.builds.pulling import ImageConfig, PullFailed, open_image
from tests.support.registry import CREDENTIALS, Registry, blob_digest, tar_of


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Every name leads to loopback. Unlike a loopback address, a name makes skopeo take the proxy."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **options: resolve("127.0.0.1", *rest, **options))


@pytest.fixture
def pull_image(tmp_path_factory):
    state = tmp_path_factory.mktemp("host")

    def run(image, *insecure, credentials=None, **options):
        settings = Settings(state_dir=str(state), insecure_registries=insecure, **options)
        folder = tmp_path_factory.mktemp("pull")
        (jail := folder / "jail").mkdir()
        with open_image(ImageReference.parse(image), credentials, jail, settings, [], lambda: None) as remote:
            for blob in remote.layers:
                remote.download(blob, folder / "blob")
        return remote

    host = HostFolder(Settings(state_dir=str(state)))
    with host.exclusive_use():
        yield run
        host.clear()


def named(address):
    return address.replace("127.0.0.1", "registry.test")


@contextmanager
def serving(respond):
    """Yields a server's address, and the paths that it was asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, headers = respond(self.path)
            self.send_response(status)
            for name, value in {"Content-Length": "0", **headers}.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@pytest.mark.parametrize("spell", [named, pytest.param(str, marks=pytest.mark.full)])
def test_redirects_and_token_services_reach_only_listed_registries(pull_image, registry, busybox, spell):
    def respond(path):
        if path != "/v2/":
            return 307, {"Location": f"http://{spell(registry.address if 'busybox' in path else service)}{path}"}
        return (401, {"WWW-Authenticate": f'Bearer realm="http://{spell(service)}/token"'}) if is_locked else (200, {})

    with serving(lambda _: (200, {})) as (service, reached), serving(respond) as (front, asked):
        listed, is_locked = (spell(front), spell(registry.address)), False
        assert len(pull_image(f"{spell(front)}/busybox:1", *listed).layers) == 1
        with pytest.raises(PullFailed, match="SANDFARM_PRIVATE_REGISTRIES"):
            pull_image(f"{spell(service)}/direct", *listed)
        with pytest.raises(PullFailed, match=spell(service)):
            pull_image(f"{spell(front)}/elsewhere", *listed)
        is_locked = True
        with pytest.raises(PullFailed, match=spell(service)):
            pull_image(f"{spell(front)}/any", *listed)

    assert "/v2/elsewhere/manifests/latest" in asked
    assert reached == []


def test_a_registry_must_have_a_trusted_certificate_unless_it_is_named_as_insecure(pull_image, tmp_path, monkeypatch):
    tls = {"certificate": str(tmp_path / "cert.pem"), "key": str(tmp_path / "key.pem")}
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=DNS:registry.test"
    subprocess.run([*request.split(), "-out", tls["certificate"], "-keyout", tls["key"]], check=True)
    server = Registry(tmp_path, tls=tls)
    try:
        image = named(server.push("secure", tar_of({"a": "b"}), User="7"))
        address = named(server.address)
        with pytest.raises(PullFailed, match=r"SANDFARM_INSECURE_REGISTRIES.*certificate"):
            pull_image(image, private_registries=(address,))
        assert pull_image(image, private_registries=(address,), egress_roots=tls["certificate"]).config.user == "7"
        assert pull_image(image, address).config.user == "7"

        monkeypatch.setattr(reach, "is_open", lambda ip, port, _: f"{ip}:{port}" == server.address)
        assert pull_image(image, egress_roots=tls["certificate"]).config.user == "7"
        with pytest.raises(PullFailed, match="certificate"):
            pull_image(image)
    finally:
        server.stop()


@pytest.mark.parametrize("spell", [named, str])
def test_a_private_registry_gets_nothing_over_plain_http(pull_image, spell):
    def send_for_token(_):
        return 401, {"WWW-Authenticate": f'Bearer realm="http://{spell(private)}/token"'}

    with serving(lambda _: (200, {})) as (private, reached), serving(send_for_token) as (front, _):
        options = {"private_registries": (spell(private),), "credentials": Credentials(**CREDENTIALS)}
        for registry in (private, front):
            with pytest.raises(PullFailed, match="SANDFARM_INSECURE_REGISTRIES"):
                pull_image(f"{spell(registry)}/any", spell(front), **options)

    assert reached == []


@pytest.mark.full
def test_a_pull_stops_at_the_size_of_the_cache(pull_image, registry, busybox):
    image = registry.push("large", tar_of({"noise": random.Random(0).randbytes(2 << 20)}))

    with pytest.raises(PullFailed, match="SANDFARM_CACHE_BUDGET_MIB"):
        pull_image(image, registry.address, cache_budget_mib=1)


@pytest.mark.parametrize(
    ("address", "port", "is_open"),
    [
        *((address, 443, False) for address in ("127.0.0.1", "10.1.2.3", "169.254.169.254", "::ffff:10.0.0.1", "::1")),
        ("8.8.4.4", 443, False),  # this host's
        ("::ffff:9.9.9.9", 6379, False),  # the farm's Redis
        ("9.9.9.9", 443, True),
    ],
)
def test_which_addresses_are_open_to_pulls(address, port, is_open):
    surroundings = Surroundings(
        resolvers=[], hosts_file={}, opened=[], own_addresses=["8.8.4.4"], services=[("9.9.9.9", 6379)], upstream=None
    )

    assert reach.is_open(address, port, surroundings) is is_open


def test_a_jailed_program_has_nothing_of_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDFARM_REDIS_URL", "secret")
    (work := tmp_path / "work").mkdir()
    script = "id -u; echo $$; env | grep -c secret; ls -d /root /proc /var /tmp; touch /usr/x /x made; ip -br link"

    output = run_jailed(Cell(folder=str(work), argv=["sh", "-c", script])).decode().splitlines()

    assert [line.split()[0] for line in output] == [str(UID), "1", "0", "lo"]
    assert [path.name for path in work.iterdir()] == ["made"]


def test_a_jail_has_only_its_own_streams_and_ends_with_the_jailer_which_is_then_replaced(tmp_path):
    (work := tmp_path / "work").mkdir()
    script = "for fd in 3 4 5 6 7 8 9; do (: >&$fd) 2> /dev/null && echo $fd; done; echo none"

    def end_the_jailer():
        children = [pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split()]
        for pid in children:
            if b"images.jailer" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(int(pid), signal.SIGKILL)

    with pytest.raises(JailedFailure, match="status -9"):
        run_jailed(Cell(folder=str(work), argv=["sleep", "600"]), check=end_the_jailer)

    assert run_jailed(Cell(folder=str(work), argv=["sh", "-c", script])) == b"none\n"


def test_a_pull_outlasts_a_passing_fault_of_its_registry(pull_image, registry, busybox):
    def respond(path):
        if "/blobs/" in path and asked.count(path) == 1:
            return 503, {}
        return (200, {}) if path == "/v2/" else (307, {"Location": f"http://{registry.address}{path}"})

    with serving(respond) as (front, asked):
        assert len(pull_image(f"{front}/busybox:1", front, registry.address).layers) == 1


def test_dockers_formats_give_the_image_for_this_host_with_all_its_settings(pull_image, registry):
    registry.push("both:theirs", tar_of({"a": "theirs"}), architecture="s390x")
    registry.push("both:ours", ours := tar_of({"a": "ours"}), User="7", Shell=["sh", "-ec"], OnBuild=["RUN true"])

    remote = pull_image(
        registry.list_as_docker("both:list", s390x="theirs", **{ARCHITECTURE: "ours"}), registry.address
    )

    assert [blob.digest for blob in remote.layers] == [blob_digest(ours)]
    assert remote.config == ImageConfig(user="7", shell=["sh", "-ec"], on_build=["RUN true"])
    assert pull_image(f"{registry.address}/both:ours", registry.address).config == remote.config
