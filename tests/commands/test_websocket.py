"""The websocket as a client in another language would use it."""

import json
import struct
import threading
import time

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.processes import eventually


@pytest.fixture
def open_session(http, mine):
    def start(command, **options):
        session = http.post(f"/v1/sandboxes/{mine.id}/commands", json={"command": command, **options}).json()
        # The way of browsers, which cannot set a header.
        return connect(session["url"], subprotocols=["sandfarm.v1", f"sandfarm.token.{session['token']}"], proxy=None)

    return start


def read_to_the_end(websocket):
    output, last = {1: bytearray(), 2: bytearray()}, None
    for message in websocket:
        if isinstance(message, str):
            last = json.loads(message)
        else:
            channel, offset = struct.unpack_from(">BQ", message)
            assert offset == len(output[channel])
            output[channel] += message[9:]
    return output[1], output[2], last


def test_a_plain_client_gets_streams_and_the_exit_status_as_a_message(open_session):
    with open_session("cat; echo oops >&2; exit 4", keep_stdin_open=True) as websocket:
        assert websocket.subprotocol == "sandfarm.v1"
        websocket.send(struct.pack(">BQ", 0, 0) + b"hello")
        websocket.send(struct.pack(">BQ", 0, 3) + b"lo world")  # overlaps, as after a reconnect
        websocket.send('{"type": "close_stdin"}')

        stdout, stderr, last = read_to_the_end(websocket)

    assert (stdout, stderr) == (b"hello world", b"oops\n")
    assert (last["type"], last["exit_code"], last["reason"]) == ("exit", 4, "exited")


def test_a_message_can_ask_not_to_wake_the_sandbox(open_session, mine):
    with open_session(["sleep", "999"]) as websocket:
        assert json.loads(websocket.recv())["type"] == "attached"
        mine.pause()

        websocket.send('{"type": "signal", "signal": 18, "wake": false}')
        websocket.send('{"type": "unknown"}')  # Its refusal shows that the first has been dealt with.

        assert list(read_to_the_end(websocket)[2]["details"]["fields"]) == ["type"]
    assert mine.refresh().state == "paused"


def test_such_a_message_reaches_a_sandbox_that_runs(open_session):
    with open_session(["sleep", "999"]) as websocket:
        assert json.loads(websocket.recv())["type"] == "attached"

        websocket.send('{"type": "signal", "signal": 1, "wake": false}')

        assert read_to_the_end(websocket)[2]["exit_code"] == 129


def test_the_end_of_input_always_wakes_the_sandbox(open_session, mine):
    with open_session(["cat"], keep_stdin_open=True) as websocket:
        assert json.loads(websocket.recv())["type"] == "attached"
        mine.pause()

        websocket.send('{"type": "close_stdin", "wake": false}')

        assert read_to_the_end(websocket)[2]["exit_code"] == 0


def test_a_client_that_neither_reads_nor_acknowledges_holds_the_command_back(open_session, mine):
    with open_session("head -c 100000000 /dev/zero; touch done") as websocket:
        time.sleep(2)
        assert mine.run("test -e done").exit_code == 1

        stdout, _, last = read_to_the_end(websocket)

    assert (len(stdout), last["exit_code"]) == (100_000_000, 0)


def test_a_client_that_ignores_the_window_is_held_back_and_loses_nothing(open_session, mine):
    chunk, count, sent = bytes(200_000), 500, []

    def flood():
        for index in range(count):
            websocket.send(struct.pack(">BQ", 0, index * len(chunk)) + chunk)
            sent.append(index)
        websocket.send('{"type": "close_stdin"}')

    with open_session("until [ -e go ]; do sleep 0.1; done; wc -c", keep_stdin_open=True) as websocket:
        threading.Thread(target=flood, daemon=True).start()
        eventually(lambda: sent)
        time.sleep(2)
        assert len(sent) < count / 2
        mine.run("touch go")

        assert read_to_the_end(websocket)[0] == b"100000000\n"


def test_an_idle_stream_has_heartbeats(open_session):
    with open_session("sleep 600") as websocket:
        assert [json.loads(websocket.recv(30))["type"] for _ in range(3)] == ["attached", "stdin_ack", "heartbeat"]


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ("not json", "message"),
        ('{"type": "quiesce"}', "type"),
        ('{"type": "signal", "signal": 99}', "signal"),
        (b"\x01" + bytes(9), "message"),
        (struct.pack(">BQ", 0, 5) + b"ahead", "stdin"),
    ],
)
def test_a_bad_message_ends_the_connection_and_not_the_command(open_session, mine, message, field):
    with open_session("sleep 600", keep_stdin_open=True) as websocket:
        websocket.send(message)
        error = read_to_the_end(websocket)[2]

    assert (error["type"], error["code"], error["message"].split(":")[0]) == ("error", "invalid_request", field)
    assert len(mine.processes()) == 1


def test_an_oversized_message_is_refused(open_session):
    with open_session("sleep 600", keep_stdin_open=True) as websocket:
        websocket.send(bytes(300_000))
        with pytest.raises(ConnectionClosed) as closed:
            read_to_the_end(websocket)

    assert closed.value.rcvd.code == 1009


def test_output_that_outgrows_the_inline_answer_goes_on_over_the_websocket(http, mine):
    body = {"command": "head -c 3000000 /dev/zero"}
    reply = http.post(f"/v1/sandboxes/{mine.id}/commands", json=body, headers={"Prefer": "wait=60"}).json()

    rest = mine.attach(reply["session_id"], stdout_offset=reply["stdout_offset"]).wait()

    assert reply["result"] is None
    assert (len(reply["stdout"]) + len(rest.stdout), rest.truncated) == (3_000_000, False)


@pytest.mark.full
def test_a_command_that_nobody_reads_runs_on_after_the_grace_period(http, mine):
    body = {"command": "head -c 5000000 /dev/zero; touch done"}
    session = http.post(f"/v1/sandboxes/{mine.id}/commands", json=body).json()

    eventually(lambda: mine.run("sleep 1; test -e done").exit_code == 0)

    assert mine.attach(session["session_id"]).wait().truncated
