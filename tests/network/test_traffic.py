"""What a policy lets through arrives whole, and what it refuses is explained."""

import asyncio
import base64
import hashlib
import inspect
import json
import socket

import pytest

from sandfarm_core.network.policy import parse_policy
from sandfarm_core.network.reach import Surroundings, UpstreamProxy
from sandfarm_guest.network import trust
from sandfarm_workers.network.proxy import outside
from sandfarm_workers.network.proxy.connection import Commons, Connection, Guest
from sandfarm_workers.network.proxy.rules import Refused, Rules, Target
from sandfarm_workers.network.proxy.streams import SocketStream
from tests.network.probes import HOLD, converse, curl, get, lines_of, python, status
from tests.support.internet import ECHO_PORT, FIRST, PACKAGE, PROXY_PORT, RESOLVER, SECOND
from tests.support.processes import eventually

pytestmark = pytest.mark.egress

ISSUER = """
import socket, ssl, sys
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
with context.wrap_socket(socket.create_connection((sys.argv[1], 443)), server_hostname=sys.argv[2]) as tls:
    print(tls.getpeercert()["issuer"][0][0][1][:-9], end="")
"""
REMOVE_TRUST = inspect.getsource(trust).replace("sandfarm_guest.light", "contextlib") + "remove_trust()"


def test_a_refusal_names_the_rule_that_then_allows_the_request(create):
    guest = create({"allow": [{"host": "allowed.test", "methods": ["GET"], "paths": ["/v1"]}]})
    requests = [["https://second.test/"], ["-X", "PUT", "https://allowed.test/v1"], [f"http://{SECOND}/"]]

    for request in requests:
        refusal = curl(guest, "--include", *request)
        rule = refusal.partition("Sandfarm-Rule-To-Add: ")[2].splitlines()[0]
        assert refusal.endswith(f'add {rule} to "allow" in the sandbox\'s network policy.\n 403')
        guest.network.set({"allow": [json.loads(rule)]})
        assert status(guest, *request) == 200
        guest.network.set({"allow": [{"host": "allowed.test", "methods": ["GET"]}]})


def test_methods_paths_wildcards_and_denials_are_enforced(create, internet):
    api = {"host": "allowed.test", "methods": ["GET"], "paths": ["/v1"]}
    guest = create({"allow": [api, "*.wild.test", "*.test:80"], "deny": [f"{SECOND}/32", "allowed.test:80"]})

    assert status(guest, "-H", "X-HTTP-Method-Override: DELETE", "https://allowed.test/v1/a?b=../c") == 200
    assert "X-HTTP-Method-Override" not in internet.requests[0].headers
    assert status(guest, "https://a.b.wild.test/") == 200
    assert status(guest, "-X", "POST", "https://allowed.test/v1") == 403
    assert status(guest, "-X", "GET", "--data", "out", "https://allowed.test/v1") == 403
    assert status(guest, "-H", "Connection: Upgrade", "-H", "Upgrade: websocket", "https://allowed.test/v1") == 403
    assert status(guest, "--path-as-is", "https://allowed.test/v1/%2e%2e/admin") == 403
    assert "The rule is: deny allowed.test:80" in curl(guest, "http://allowed.test/v1")
    assert f"The rule is: deny {SECOND}/32" in curl(guest, "http://second.test/")
    assert (len(internet.requests), internet.forbidden_packets()) == (2, 0)


def test_large_bodies_pass_in_both_directions(create):
    guest = create("allowed.test")
    script = """
        curl -sf 'https://allowed.test/bytes?mib=24' -o big; sha256sum < big | cut -c-64
        curl -sf -T big https://allowed.test/digest; echo
        curl -sf -T - http://allowed.test/digest < big; echo
    """

    assert guest.run(script).stdout.split() == [hashlib.sha256(bytes(range(256)) * 4096 * 24).hexdigest()] * 3


def test_head_old_clients_websockets_and_broken_replies_behave_as_they_would_directly(create):
    guest = create("allowed.test")
    upgrade = get("allowed.test", "/upgrade", "Connection: Upgrade", "Upgrade: websocket")
    websocket = """
import socket, ssl, sys
peer = socket.create_connection(("allowed.test", 443))
peer = ssl.create_default_context().wrap_socket(peer, server_hostname="allowed.test")
peer.sendall(sys.argv[1].encode())
lines = peer.makefile("rb")
print(lines.readline().split()[1].decode())
while lines.readline() != b"hello\\n": pass
peer.sendall(b"ping\\n")
print(lines.readline().decode(), end="")
"""

    assert [status(guest, "--head", f"https://{name}.test/") for name in ("allowed", "second")] == [200, 403]
    assert curl(guest, "--http1.0", "http://ALLOWED.test./") == "this is allowed.test 200"
    assert python(guest, websocket, upgrade).split() == ["101", "ping"]
    assert guest.run("curl -s --http1.0 http://allowed.test/cut").exit_code != 0


def test_an_origin_that_cannot_be_verified_or_found_gets_no_request(create, internet):
    guest = create("*.test")

    answers = [curl(guest, f"https://{name}.test/") for name in ("untrusted", "misnamed", "missing")]

    assert [answer[-3:] for answer in answers] == ["502"] * 3
    assert "is not trusted" in answers[0]
    assert "Hostname mismatch" in answers[1]
    assert "has no address" in answers[2]
    assert internet.requests == []


def test_passthrough_shows_the_origins_certificate_and_still_dials_the_name(create, internet):
    guest = create({"allow": [{"host": "allowed.test", "mode": "passthrough"}, "git.test"]})

    assert python(guest, ISSUER, SECOND, "allowed.test") == "Test internet"
    assert python(guest, ISSUER, "git.test", "git.test") == "Sandfarm egress"
    assert converse(guest, "allowed.test", 443, "neighbour.test", get("neighbour.test")) == ["403"]
    assert internet.forbidden_packets() == 0


def test_other_protocols_need_a_tcp_rule_or_a_cidr(create):
    guest = create({"allow": [{"host": "allowed.test", "ports": [ECHO_PORT], "mode": "tcp"}, f"{SECOND}/31:7000"]})

    for host in ("allowed.test", SECOND):
        assert guest.run(["python3", "-c", HOLD, host, str(ECHO_PORT)], stdin="ping\n").stdout == "hello\nping\n"
    assert converse(guest, FIRST, ECHO_PORT, "-", "\x01\n") == ["closed"]
    guest.network.set(f"allowed.test:{ECHO_PORT}")
    assert converse(guest, "allowed.test", ECHO_PORT, "-", "SSH-2.0-x\n") == ["closed"]
    assert '"mode": "tcp"' in guest.network.log()[0].reason


def test_the_log_has_each_decision_with_its_rule_and_no_query(fleet, create):
    guest = create({"allow": ["python-packages"], "deny": ["second.test"]})
    for url in ("https://pypi.org/simple/?token=private", "http://second.test/"):
        curl(guest, url)

    expected = [
        ("refused", "http", "second.test", "/", None, "deny second.test"),
        ("refused", "dns", "second.test", None, None, None),
        ("allowed", "https", "pypi.org", "/simple/", FIRST, "python-packages: GET,HEAD pypi.org"),
    ]
    assert [(e.verdict, e.protocol, e.host, e.path, e.address, e.rule) for e in guest.network.log()] == expected
    guest.delete()
    first = fleet.http.get(f"/v1/sandboxes/{guest.id}/network/log?limit=2").json()
    rest = fleet.http.get(f"/v1/sandboxes/{guest.id}/network/log?cursor={first['next_cursor']}").json()
    assert ([entry["host"] for entry in rest["data"]], rest["next_cursor"]) == (["pypi.org"], None)


def test_the_log_is_bounded(create):
    guest = create({})

    python(guest, "import socket\nfor n in range(1100): socket.gethostbyname(f'n{n}.test')")

    assert [entry.host for entry in guest.network.log()] == [f"n{n}.test" for n in range(1099, 99, -1)]


def test_connections_are_capped_for_each_sandbox(fleet, create):
    rule = {"host": "allowed.test", "ports": [80, ECHO_PORT], "mode": "tcp"}
    greedy, other = create({"allow": [rule]}), create("allowed.test")
    hog = f"""
import socket, sys
peers = []
try:
    while len(peers) < 40 and (peer := socket.create_connection(("allowed.test", {ECHO_PORT}))).recv(9):
        peers.append(peer)
except OSError:
    pass
print(len(peers), flush=True)
sys.stdin.read()
"""

    with greedy.start(["python3", "-c", hog], keep_stdin_open=True) as command:
        assert int(next(lines_of(command))) == fleet.settings.egress_max_connections == 24
        assert status(other, "http://allowed.test/") == 200
        assert greedy.network.log()[0].reason == "the sandbox has 24 connections already"
        command.kill()
    eventually(lambda: status(greedy, "http://allowed.test/") == 200)


def test_requests_that_are_sent_ahead_do_not_pile_up_in_the_proxy(create):
    guest = create("allowed.test")
    flood = """
import socket, sys, threading
peer, sent = socket.create_connection(("allowed.test", 80)), 0
peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
def send():
    global sent
    while sent < 64 << 20:
        peer.sendall(block := sys.argv[1].encode() * 100)
        sent += len(block)
threading.Thread(target=send, daemon=True).start()
replies = b""
while replies.count(b"this is") < 200:
    replies += peer.recv(65536)
print(sent >> 20)
"""

    assert int(python(guest, flood, get("allowed.test"))) < 12  # MiB, which the kernel's buffers account for


def test_garbage_does_not_disturb_the_proxy(fleet, create):
    guest = create("allowed.test")
    garbage = """
import random, socket
random.seed(1)
starts = [b"", b"\\x16\\3\\1\\0\\x40\\1\\0\\0\\x3c\\3\\3"]
starts += [b"GET / HTTP/1.1\\r\\n", b"POST / HTTP/1.1\\r\\nHost: allowed.test\\r\\n"]
for n in range(200):
    noise = random.randbytes(random.choice([0, 1, 80, 70000]))
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"\\0\\1\\1\\0\\0\\1" + bytes(6) + noise[:99], ("192.0.2.1", 53))
    try:
        with socket.create_connection(("allowed.test", 443)) as peer:
            peer.sendall(starts[n % 4] + noise)
            peer.shutdown(socket.SHUT_WR)
            peer.recv(1)
    except OSError:
        pass
"""
    logged = len(fleet.worker.output())

    python(guest, garbage)

    assert status(guest, "https://allowed.test/") == 200
    assert "proxy" not in fleet.worker.output()[logged:]


def test_pip_installs_through_a_profile(create, internet):
    guest = create("python-packages")

    result = guest.run(f"sudo pip install --quiet --no-compile {PACKAGE} && python3 -m {PACKAGE}", timeout=600)

    assert result.stdout == "greetings from the index\n", result.stderr
    assert {request.host for request in internet.requests} == {"pypi.org", "files.pythonhosted.org"}


def test_apt_trusts_the_farm(create):
    guest = create("allowed.test")

    result = guest.run("sudo /usr/lib/apt/apt-helper download-file https://allowed.test/ /tmp/got >&2; cat /tmp/got")

    assert result.stdout == "this is allowed.test", result.stderr


def test_an_image_without_roots_gets_the_authority_and_can_be_rid_of_it(create):
    guest = create(None)
    guest.run("rm -r /etc/ssl /usr/local/share/ca-certificates /etc/*/*-offline /etc/apt/*/*-offline", user="root")
    fingerprint = "find /etc /usr/local -type f -exec cksum {} + -o -print | sort"
    before = guest.run(fingerprint, user="root").stdout

    guest.network.set("allowed.test")

    assert status(guest, "https://allowed.test/") == 200
    assert guest.run(fingerprint, user="root").stdout != before
    python(guest, REMOVE_TRUST)
    assert guest.run(fingerprint, user="root").stdout == before


def test_the_authority_survives_a_new_system_bundle_and_can_be_removed_from_it(create):
    guest = create("allowed.test")
    line = guest.files.read("/etc/sandfarm-roots.pem").decode().splitlines()[1]

    guest.run("update-ca-certificates", user="root")

    assert status(guest, "https://allowed.test/") == 200
    python(guest, REMOVE_TRUST)
    traces = f"grep -rlF '{line}' /etc /usr/local; find /etc/ssl -xtype l; find /etc /usr/local -name '*sandfarm*'"
    assert guest.run(traces, user="root").stdout == ""


@pytest.mark.full
def test_an_upstream_proxy_carries_what_is_allowed_with_its_own_password(other_fleet, internet):
    fleet = other_fleet(egress_proxy=f"http://corp:p%40ss@{FIRST}:{PROXY_PORT}")
    login = "Basic " + base64.b64encode(b"corp:p@ss").decode()

    with fleet.client.create(network={"allow": ["*.behind.test", "closed.test", "allowed.test"]}) as guest:
        assert curl(guest, "https://a.behind.test/") == "this is a.behind.test 200"
        assert curl(guest, "http://b.behind.test/x") == f"forwarded for Basic {'*' * 12} 200"
        assert [status(guest, f"https://{name}.test/") for name in ("allowed", "closed", "second")] == [200, 403, 403]
        tunnels = internet.tunnels[:]
        guest.network.set("internet")
        assert status(guest, "http://c.behind.test/") == 200  # although it refuses a tunnel to port 80

    assert tunnels == [("CONNECT", "a.behind.test:443", login), ("GET", "http://b.behind.test/x", login)]
    assert not any("Proxy-Authorization" in request.headers for request in internet.requests)


def test_a_denied_range_holds_behind_an_upstream_proxy(internet, monkeypatch):
    """The test internet is not public, so the proxy's way out is used here directly, as if it were."""
    monkeypatch.setattr(outside, "is_public", lambda _: True)
    way_out = outside.Outside("", 1)
    way_out.configure(Surroundings(resolvers=[(RESOLVER, 53)], upstream=UpstreamProxy(FIRST, PROXY_PORT)))
    open_rules, denying = (Rules(parse_policy({"allow": ["*"], "deny": deny})) for deny in ([], [f"{SECOND}/31"]))

    async def dial(rules, name):
        with socket.socket() as unused:
            commons = Commons(way_out, internet.issuer, 1, 1)
            connection = Connection(commons, Guest(rules), SocketStream(unused), Target(name, 443))
            (await connection.dial()).socket.close()
            return connection

    with internet.farm_side.entered():
        for name in ("a.behind.test", "second.test"):
            with pytest.raises(Refused, match="denied"):
                asyncio.run(dial(denying, name))
        asyncio.run(dial(denying, "allowed.test")).recheck()
        earlier = asyncio.run(dial(open_rules, "a.behind.test"))
    earlier.guest.rules = denying

    with pytest.raises(Refused, match="denied"):
        earlier.recheck()
    assert [target for _, target, _ in internet.tunnels] == [f"{FIRST}:443", "a.behind.test:443"]
