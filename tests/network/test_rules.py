"""Policies, addresses and masking as functions. No packet is sent here."""

from ipaddress import ip_address

import dns.message
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from sandfarm_cli.network.policies import parse_policy_option
from sandfarm_core.errors import RequestError, SetupError
from sandfarm_core.network import names, surroundings
from sandfarm_core.network.addresses import is_public
from sandfarm_core.network.authority import generate_authority, public_part
from sandfarm_core.network.policy import decode_policy, parse_policy
from sandfarm_core.network.profiles import PROFILES
from sandfarm_core.network.reach import Range, Surroundings
from sandfarm_core.network.secrets import parse_binding
from sandfarm_core.sealing import Sealer, generate_secrets_key
from sandfarm_core.settings import Settings
from sandfarm_workers.network.proxy import guest_dns
from sandfarm_workers.network.proxy.masking import Masker
from sandfarm_workers.network.proxy.outside import Boundary
from sandfarm_workers.network.proxy.rules import Refused, Rules, Target

pytestmark = pytest.mark.egress


def passes(check, *arguments):
    try:
        check(*arguments)
    except Refused:
        return False
    return True


def allows(policy, host, port=443, method="GET", path="/"):
    return passes(Rules(parse_policy(policy)).check_request, Target(host, port), method, path)


@pytest.mark.parametrize(
    "address",
    [
        "0.0.0.0",
        "127.0.0.1",
        "127.255.0.9",
        "10.1.2.3",
        "172.31.255.255",
        "192.168.0.1",
        "169.254.169.254",
        "100.100.100.200",
        "168.63.129.16",
        "192.0.0.192",
        "192.0.2.1",
        "198.19.0.1",
        "224.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "fe80::1",
        "fd00:ec2::254",
        "ff02::1",
        "::127.0.0.1",
        "::ffff:169.254.169.254",
        "64:ff9b::10.0.0.1",
        "64:ff9b:1::1",
        "2002:7f00:1::",
        "2001::1",
        "2001:db8::1",
    ],
)
def test_local_private_and_metadata_addresses_are_closed(address):
    assert not passes(Boundary(Surroundings()).check, ip_address(address), 80)


@pytest.mark.parametrize("address", ["1.1.1.1", "172.32.0.1", "100.128.0.1", "2606:4700::1", "64:ff9b::1.1.1.1"])
def test_public_addresses_are_public(address):
    assert is_public(ip_address(address))


def test_opening_a_range_opens_none_of_the_farms_services_in_it():
    services = [("10.0.0.5", 6379), ("10.0.0.6", 9000), ("9.9.9.9", 8701)]
    opened = [Range("10.0.0.0/24"), Range("10.0.0.6/32", 9000), Range("127.0.0.1/32", 8080)]
    boundary = Boundary(Surroundings(opened=opened, services=services, own_addresses=["8.8.4.4"]))

    def is_open(address, port):
        return passes(boundary.check, ip_address(address), port)

    assert all(is_open(*each) for each in [("10.0.0.5", 80), ("10.0.0.6", 9000), ("127.0.0.1", 8080), ("9.9.9.9", 80)])
    closed = [("10.0.0.5", 6379), ("::ffff:10.0.0.5", 6379), ("127.0.0.1", 80), ("9.9.9.9", 8701), ("8.8.4.4", 22)]
    assert not any(is_open(*each) for each in closed)


def test_the_farms_services_and_the_hosts_addresses_are_found():
    settings = Settings(
        redis_url="redis://:p@10.0.0.5/0", s3_endpoint="https://10.0.0.6", egress_open=("[fd00::/8]:80",)
    )

    found = surroundings.read_surroundings(settings, ["10.0.0.7:8701"])

    assert found.services == [("10.0.0.5", 6379), ("10.0.0.6", 443), ("10.0.0.7", 8701), ("127.0.0.1", 8700)]
    assert "127.0.0.1" in found.own_addresses
    assert found.opened == [Range("fd00::/8", 80)]


@pytest.mark.parametrize(
    "setting",
    [
        {"egress_open": ("10.0.0.1/8",)},
        {"egress_open": ("10.0.0.1:0",)},
        {"egress_resolvers": ("dns.example.com",)},
        {"egress_proxy": "socks5://me:hidden@proxy:1080"},
        {"egress_proxy": "http://me:hidden@proxy:port"},
        {"egress_roots": __file__},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(SetupError, match=f"SANDFARM_{next(iter(setting)).upper()}") as raised:
        surroundings.check_settings(Settings(**setting))

    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_only_the_certificates_of_a_roots_file_are_passed_on(tmp_path, encoding):
    authority = generate_authority()
    (tmp_path / "roots").write_text(f"Issuer: Ünïcode\n{authority.decode()}", encoding=encoding, newline="\r\n")

    assert surroundings.extra_roots(Settings(egress_roots=str(tmp_path / "roots"))) == public_part(authority)


def test_names_wildcards_and_ports_match_exactly():
    policy = {
        "allow": ["Example.COM.", "*.wild.org", {"host": "db.net", "ports": ["5000-5002"]}],
        "deny": ["x.wild.org"],
    }

    assert all(allows(policy, host) for host in ("example.com", "a.wild.org", "a.b.wild.org"))
    assert not any(
        allows(policy, host) for host in ("a.example.com", "wild.org", "notwild.org", "x.wild.org", "db.net")
    )
    assert [allows(policy, "db.net", port) for port in (4999, 5000, 5002, 5003)] == [False, True, True, False]
    assert not allows(policy, "example.com", 8443)
    assert not allows("*", ip_address("1.1.1.1"))
    assert not allows("0.0.0.0/0", "example.com")


def test_a_denied_range_holds_in_every_spelling_of_an_address():
    rules = Rules(parse_policy({"allow": ["*"], "deny": ["1.1.1.0/24", "2606:4700::/32"]}))

    for address in ("1.1.1.1", "::ffff:1.1.1.1", "64:ff9b::1.1.1.1", "2606:4700::1"):
        assert not passes(rules.check_address, Target("example.com", 443), ip_address(address))
    assert passes(rules.check_address, Target("example.com", 443), ip_address("1.1.2.1"))


@pytest.mark.parametrize(
    "path",
    [
        "/v10",
        "/V1",
        "/v1/../a",
        "/v1/%2e%2E/a",
        "/v1/..%2fa",
        "/v1/%252e%252e/a",
        "/v1/..;/a",
        "/v1/..\\a",
        "/v1/%c0%ae%c0%ae/a",
    ],
)
def test_no_spelling_leaves_an_allowed_path(path):
    policy = {"allow": [{"host": "a.com", "paths": ["/v1"]}]}

    assert all(allows(policy, "a.com", path=plain) for plain in ("/v1", "/v1/", "/v1/@scope%2fname/a..b"))
    assert not allows(policy, "a.com", path=path)


@pytest.mark.parametrize("path", ["/admin", "//admin/x", "/ADMIN", "/%61dmin", "/x/../admin", "/admin;a", "/./admin"])
def test_no_spelling_enters_a_denied_path(path):
    policy = {"allow": ["a.com"], "deny": [{"host": "a.com", "paths": ["/admin/"], "methods": ["post"]}]}

    assert allows(policy, "a.com", method="POST", path="/administer")
    assert allows(policy, "a.com", path="/admin")
    assert not allows(policy, "a.com", method="Post", path=path)


def test_denying_a_profile_denies_publishing_too():
    assert not allows({"allow": ["*"], "deny": ["python-packages"]}, "pypi.org", method="POST")


def test_a_path_is_parsed_once_however_many_prefixes_there_are(monkeypatch):
    prefixes = [f"/p{n}" for n in range(32)]
    rules = Rules(parse_policy({"allow": ["a.com"], "deny": [{"host": "a.com", "paths": prefixes}]}))
    rules.check_request(Target("a.com", 443), "GET", "/first")
    decoded = []
    monkeypatch.setattr(names, "unquote", lambda text: decoded.append(text) or text)

    rules.check_request(Target("a.com", 443), "GET", "/second")

    assert 0 < len(decoded) < len(prefixes)


def test_a_service_stays_closed_while_its_name_does_not_resolve(monkeypatch):
    def fail(*_, **__):
        raise OSError

    settings = Settings(redis_url="redis://:p@10.0.0.5/0")
    before = surroundings.read_surroundings(settings)
    monkeypatch.setattr(surroundings.socket, "getaddrinfo", fail)

    assert ("10.0.0.5", 6379) in surroundings.read_surroundings(settings).services == before.services


def test_denying_some_requests_ends_passthrough():
    unread = [{"host": host, "mode": "tcp"} for host in ("a.com", "b.com")]
    rules = Rules(parse_policy({"allow": unread, "deny": [{"host": "a.com", "methods": ["PUT"]}]}))

    assert [passes(rules.check_unread, Target(host, 443), "tcp") for host in ("a.com", "b.com")] == [False, True]


def test_a_denied_name_closes_only_the_rules_and_ports_through_which_it_could_be_reached():
    wildcards = [{"host": f"*.{zone}", "mode": "tcp"} for zone in ("a.com", "b.com")]
    rules = Rules(parse_policy({"allow": ["internet", "9.9.9.9", *wildcards], "deny": ["*.x.a.com:443"]}))

    def is_unread(host, port=443):
        return passes(rules.check_unread, Target(host, port), "tcp")

    assert not any(map(is_unread, ["c.com", "y.a.com", ip_address("1.1.1.1")]))
    assert all(map(is_unread, ["y.b.com", ip_address("9.9.9.9")]))
    assert all(is_unread(host, 22) for host in ("c.com", ip_address("1.1.1.1")))
    assert passes(rules.check_request, Target("y.a.com", 443), "GET", "/")
    assert not passes(rules.check_request, Target(ip_address("1.1.1.1"), 443), "GET", "/")


def test_an_address_that_only_an_upstream_proxy_knows_may_be_a_denied_one():
    rules = Rules(parse_policy({"allow": ["*"], "deny": ["1.1.1.0/24:443", "b.com"]}))

    assert [passes(rules.check_address, Target("a.com", port), None) for port in (443, 80)] == [False, True]


@pytest.mark.parametrize("name", PROFILES)
def test_a_profile_holds_valid_rules(name):
    assert parse_policy({"allow": PROFILES[name]}).shown()["allow"] == PROFILES[name]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("python", "network: 'python' is neither a host nor one of the profiles internet, python-packages"),
        (True, "network: must be a profile's name, or an object"),
        ({"alow": []}, "network: 'alow' is not one of allow, deny, secrets"),
        ({"allow": "a.com"}, "network.allow: must be a list"),
        ({"allow": ["https://a.com/x"]}, "network.allow.0: must be a host, not a URL"),
        ({"allow": ["a.com", "a.*.com"]}, "network.allow.1: 'a.*.com' is not a domain name"),
        ({"allow": ["bücher.de"]}, "in its ASCII form"),
        ({"allow": ["0x7f.0x1"]}, "is not a domain name"),
        ({"allow": ["10.0.0.1/8"]}, "has host bits set"),
        ({"allow": ["a.com:0"]}, "is not a port"),
        ({"allow": [{"host": "a.com", "ports": [True]}]}, "network.allow.0.ports.0: True is not a port"),
        ({"allow": [{"host": "a.com", "methods": []}]}, "network.allow.0.methods: must not be empty"),
        ({"allow": [{"host": "a.com", "paths": ["/v1/*"]}]}, "must be the start of a path"),
        ({"allow": [{"host": "a.com", "paths": ["/v1"], "mode": "passthrough"}]}, "sees no methods or paths"),
        ({"deny": [{"host": "a.com", "mode": "tcp"}]}, "network.deny.0.mode: is only for rules that allow"),
        ({"allow": [f"h{n}.com" for n in range(257)]}, "at most 256"),
    ],
)
def test_a_bad_policy_is_refused_with_its_place(policy, message):
    with pytest.raises(RequestError) as raised:
        parse_policy(policy)

    assert message in str(raised.value)


WORDS = st.sampled_from(["a.com", "*.a.com:1-9", "[::1]:80", "1.1.1.1", "/v1", "GET", "tcp", "internet", "none"])
SCALARS = WORDS | st.text("a1.:/*[]-%é\n", max_size=9) | st.integers(-1, 70000) | st.none() | st.booleans()
RULES = SCALARS | st.fixed_dictionaries(
    {"host": SCALARS},
    optional={"mode": SCALARS, **dict.fromkeys(["ports", "methods", "paths"], st.lists(SCALARS, max_size=2))},
)


@given(RULES | st.dictionaries(st.sampled_from(["allow", "deny", "secrets"]), st.lists(RULES, max_size=2)))
def test_any_input_is_refused_or_means_the_same_when_stored_and_shown(document):
    try:
        policy = parse_policy(document)
    except RequestError:
        return

    assert decode_policy(policy.encode()) == parse_policy(policy.shown()) == policy
    Rules(policy).mentions("a.com")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ['{"allow": ["a.com",\n"b.com"]}\n', '[\n "a.com", "b.com"]', "# ours\na.com,\n\nb.com \n"]
)
def test_a_policy_file_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "policy").write_text(text, encoding=encoding, newline="\r\n")

    assert parse_policy_option(f"@{tmp_path}/policy") == {"allow": ["a.com", "b.com"]}


@pytest.mark.parametrize(
    ("text", "message"), [("{allow", "is not JSON"), (" ", "is empty"), ("@/no/file", "cannot read")]
)
def test_a_bad_policy_option_says_why(text, message):
    with pytest.raises(typer.BadParameter, match=message):
        parse_policy_option(text)


@pytest.mark.parametrize(
    "binding",
    [
        {"host": "*.a.com"},
        {"header": "Host"},
        {"header": "A: b"},
        {"format": "{value}\r\nA: b"},
        {"format": "x"},
        {"username": "a:b"},
    ],
)
def test_a_binding_cannot_reshape_the_request(binding):
    with pytest.raises(RequestError, match=f"^{next(iter(binding))}: "):
        parse_binding(**{"host": "a.com", **binding})


@given(
    st.lists(st.sampled_from([b"secret", b"secret-two", b"sec", b"ret", b"\n", b"x"])),
    st.lists(st.integers(1, 12), min_size=1),
)
def test_masking_finds_every_echo_wherever_the_reply_is_cut(words, sizes):
    reply, masker, output, at = b"".join(words), Masker([b"secret", b"secret-two"]), b"", 0
    while at < len(reply):
        size = sizes[at % len(sizes)]
        output, at = output + masker.feed(reply[at : at + size]), at + size
    output += masker.feed(b"", hold_back=False)

    assert b"secret" not in output
    assert all(new in (old, ord("*")) for old, new in zip(reply, output, strict=True))
    assert b"secret" in reply or output == reply


@pytest.mark.parametrize("echo", [rb"a/b+c\"d", rb"a\/b+c\"d", b"a/b%2Bc%22d", b"a%2Fb%2Bc%22d", b"a/b+c&quot;d"])
def test_masking_finds_an_echo_that_is_escaped_for_json_a_url_or_a_page(echo):
    assert Masker([b'a/b+c"d']).feed(echo + b"\n") == b"*" * len(echo) + b"\n"


def test_what_masking_holds_back_says_nothing_about_the_secret():
    assert Masker([b"secret"]).feed(b"a\nsec") == Masker([b"secret"]).feed(b"a\nxyz") == b"a\n"


@given(st.binary(max_size=40))
def test_any_dns_query_is_answered_or_ignored(tail):
    reply = guest_dns.answer(b"\0\7\1\0\0\1\0\0\0\0\0\0" + tail, guest_dns.NameBook().address_of)

    assert reply is None or dns.message.from_wire(reply).id == 7


def test_names_never_share_a_stand_in_address():
    book, hosts = guest_dns.NameBook(), [f"{n * 7919:x}.example.com" for n in range(1000)]
    assert len({guest_dns.NameBook().address_of(name) for name in hosts}) < len(hosts)  # Some hashes collide.

    addresses = [book.address_of(name) for name in hosts]

    assert [book.name_of(address) for address in addresses] == hosts


def test_a_sealed_value_opens_only_with_its_key_and_for_its_record():
    sealer = Sealer(generate_secrets_key())
    sealed = sealer.seal(b"the value", b"mine")

    assert sealer.open(sealed, b"mine") == b"the value"
    assert sealer.open(sealed, b"theirs") is Sealer(generate_secrets_key()).open(sealed, b"mine") is None
