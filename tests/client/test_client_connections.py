"""The blocking client's HTTP, against servers that misbehave."""

import json
import socket
import threading
from contextlib import contextmanager

import pytest

from sandfarm import Client, NotFound, Unavailable
from sandfarm.transport.calls import Call, read_bytes
from sandfarm.transport.discovery import Connection
from sandfarm.transport.sync import Transport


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
