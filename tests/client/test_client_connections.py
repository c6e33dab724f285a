"""The blocking client's HTTP, against servers that misbehave."""

import asyncio
import json
import select
import socket
import threading
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address

import pytest

from sandfarm import AsyncClient, Client, InvalidRequest, NotFound, Unavailable
from sandfarm.transport.calls import Call, read_bytes
from sandfarm.transport.discovery import Connection
from sandfarm.transport.sync import Transport
from sandfarm_core.network.authority import generate_authority, public_part
from sandfarm_workers.network.proxy.certificates import Issuer


@contextmanager
def answering(*replies):
    """Yields a URL and the heads of the requests. Each connection gets one reply, and is closed."""
    heads = []

    def serve():
        for reply in replies:
            with listener.accept()[0] as peer, peer.makefile("rb") as request:
                heads.append(b"".join(iter(request.readline, b"\r\n")).decode())
                peer.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", heads


def whole(status, body):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s" % (status, len(body), body)


@pytest.mark.parametrize("rest", [b"Content-Length: 9\r\n\r\nabc", b"Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"])
@pytest.mark.parametrize("read", [lambda reply: reply.read(), lambda reply: list(reply.iter_bytes())])
def test_a_body_that_breaks_off_is_an_error_and_not_a_shorter_body(rest, read):
    with (
        answering(b"HTTP/1.1 200 OK\r\n" + rest) as (url, _),
        pytest.raises(Unavailable, match="cannot reach"),
        Transport(Connection(url, "key"), 0).open(Call("GET", "/", read_bytes)) as reply,
    ):
        read(reply)


def test_a_refusal_that_comes_before_the_upload_ends_is_reported():
    error = {"code": "not_found", "message": "no such sandbox", "request_id": "r", "retryable": False, "details": {}}
    with (
        answering(whole(404, json.dumps(error).encode())) as (url, _),
        pytest.raises(NotFound, match="no such sandbox"),
    ):
        Transport(Connection(url, "key"), 0).send(Call("PUT", "/", read_bytes, content=bytes(32 << 20)))


def test_a_local_file_that_fails_is_not_blamed_on_the_farm():
    def blocks():
        yield b"first"
        raise PermissionError("a local file")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        farm = Connection(f"http://127.0.0.1:{listener.getsockname()[1]}", "key")
        with pytest.raises(PermissionError, match="a local file"):
            Transport(farm, 0).send(Call("PUT", "/", read_bytes, content=blocks()))


def test_a_farm_may_be_below_a_path():
    with answering(whole(200, b"7")) as (url, heads):
        assert Client(f"{url}/farm/", "key").request("GET", "/v1/hosts") == 7
    assert heads[0].startswith("GET /farm/v1/hosts ")


def test_the_environments_proxy_is_used_except_for_loopback(monkeypatch):
    with answering(whole(200, b"1")) as (proxy, heads), answering(whole(200, b"2")) as (direct, _):
        monkeypatch.setenv("http_proxy", proxy.replace("//", "//me:a%40b@"))
        monkeypatch.setenv("no_proxy", "other.invalid")
        assert Client("http://127.0.0.2:9", "key").request("GET", "/v1/hosts") == 1
        assert Client(direct, "key").request("GET", "/v1/hosts") == 2
    assert heads[0].startswith("GET http://127.0.0.2:9/v1/hosts ")
    assert "Basic bWU6YUBi" in heads[0]


@contextmanager
def serving(converse, host="127.0.0.1"):
    """Yields the port at which `converse` gets one connection. Another would be refused."""

    def serve():
        with suppress(OSError), listener.accept()[0] as peer:
            listener.close()
            converse(peer)

    with socket.create_server((host, 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def head_from(peer):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += peer.recv(1) or b"\r\n\r\n"
    return head


FRAMINGS = [
    ("GET", b"HTTP/1.1 200 OK\r\ncontent-LENGTH:  5 \r\n\r\nhello", b"hello"),
    (
        "GET",
        b"HTTP/1.1 200\r\nTransfer-Encoding: Chunked\r\n\r\n2;a=b\r\n\r\n\r\n1\r\n0\r\n0\r\nX: y\r\n\r\n",
        b"\r\n0",
    ),
    ("GET", b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", b""),
    ("GET", b"HTTP/1.1 204 No Content\r\n\r\n", b""),
    ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", b""),
    ("GET", b"HTTP/1.0 200 OK\r\n\r\nto the end", b"to the end"),
]


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_one_connection_carries_replies_of_every_framing_however_they_are_cut(step):
    def converse(peer):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _, reply, _ in FRAMINGS:
            head_from(peer)
            for start in range(0, len(reply), step):
                peer.sendall(reply[start : start + step])
                select.select([], [], [], 0.0002)

    with serving(converse) as port:
        transport = Transport(Connection(f"http://127.0.0.1:{port}", "key"), 0)
        for method, _, body in FRAMINGS:
            assert transport.send(Call(method, "/", read_bytes)) == body


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (b"SSH-2.0\r\n\r\n", "other than HTTP"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", "bad Content-Length"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n", "unknown Transfer-Encoding"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n-1\r\n", "without a size"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n", "too long"),
        pytest.param(b"HTTP/1.1 200 OK\r\nX: " + bytes(200_000), "overlong", id="endless"),
    ],
)
def test_a_malformed_reply_is_an_error(reply, complaint):
    with answering(reply) as (url, _), pytest.raises(Unavailable, match=complaint):
        Transport(Connection(url, "key"), 0).send(Call("GET", "/", read_bytes))


@pytest.mark.parametrize("blocks", [[b"ab"], [b"ab", b"cd"]])
def test_a_body_of_another_length_than_was_announced_is_an_error(blocks):
    call = Call("PUT", "/", read_bytes, headers={"Content-Length": "3"}, content=blocks)
    with serving(lambda peer: peer.makefile("rb").read()) as port, pytest.raises(Unavailable, match="3 bytes"):
        Transport(Connection(f"http://127.0.0.1:{port}", "key"), 0).send(call)


def test_a_header_cannot_smuggle_another():
    with pytest.raises(InvalidRequest, match="printable"):
        Transport(Connection("http://127.0.0.1:9", "key"), 0).send(Call("GET", "/", read_bytes, headers={"A": "\r\nB"}))


def get_blocking(url):
    return Client(url, "key", retry_for=0).request("GET", "/")


def get_with_asyncio(url):
    async def get():
        async with AsyncClient(url, "key", retry_for=0) as client:
            return await client.request("GET", "/")

    return asyncio.run(get())


@pytest.mark.parametrize("get", [get_blocking, get_with_asyncio])
@pytest.mark.parametrize(
    ("scheme", "certified"), [("http", "127.0.0.2"), ("https", "127.0.0.2"), ("http", "127.0.0.3")]
)
def test_a_proxy_tunnels_to_a_farm_whose_name_is_checked_and_never_sees_the_key(
    get, scheme, certified, monkeypatch, tmp_path
):
    issuer, heads = Issuer(authority := generate_authority()), []
    (tmp_path / "roots.pem").write_text(public_part(authority))

    def farm(peer):
        with issuer.context(IPv4Address(certified)).wrap_socket(peer, server_side=True) as secure:
            heads.append(head_from(secure))
            secure.sendall(whole(200, b"7"))

    def proxy(peer):
        if scheme == "https":
            peer = issuer.context(IPv4Address("127.0.0.1")).wrap_socket(peer, server_side=True)
        heads.append(head_from(peer))
        with peer, socket.create_connection(("127.0.0.2", port)) as onward:
            peer.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            while data := (ready := select.select([peer, onward], [], [])[0][0]).recv(1 << 16):
                (onward if ready is peer else peer).sendall(data)

    with serving(farm, "127.0.0.2") as port, serving(proxy) as proxy_port:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
        monkeypatch.setenv("https_proxy", f"{scheme}://me:secret@127.0.0.1:{proxy_port}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        if certified == "127.0.0.3":
            with pytest.raises(Unavailable, match="mismatch"):
                get(f"https://127.0.0.2:{port}")
            return
        assert get(f"https://127.0.0.2:{port}") == 7
    assert heads[0].startswith(b"CONNECT 127.0.0.2:%d " % port)
    assert [(b"Basic " in head, b"Bearer key" in head) for head in heads] == [(True, False), (False, True)]
