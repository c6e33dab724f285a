import http.server
import threading
from contextlib import ExitStack, suppress

import pytest

from tests.support.fleet import Fleet
from tests.support.services import lasting_port


class Receiver:
    """`answer` is given each request, and returns a status. It listens only while it is up."""

    def __init__(self):
        self.port = lasting_port()
        self.url = f"http://127.0.0.1:{self.port}/hook?token=1"
        self.reset()

    def reset(self):
        self.requests, self.taken, self.answer = [], [], lambda request: 204

    def up(self, tls=None):
        receiver = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.requests.append(self)
                if (status := receiver.answer(self)) < 300:
                    receiver.taken.append(self)
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()

            def log_message(self, *_):
                pass

        class Server(http.server.ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Server(("127.0.0.1", self.port), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def down(self):
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture(scope="package")
def listed():
    return Receiver(), Receiver()


@pytest.fixture(scope="package")
def project_farm(workspace, prebuilt, listed):
    insecure = ",".join(f"127.0.0.1:{receiver.port}" for receiver in listed)
    with Fleet(workspace("webhooks"), object_store=prebuilt(), insecure_registries=insecure, pool_size=0) as fleet:
        fleet.start().add_worker("host")
        yield fleet


@pytest.fixture
def receivers(listed, client):
    with ExitStack() as stack:
        for receiver in listed:
            receiver.reset()
            receiver.up()
            stack.callback(receiver.down)
        yield listed
        for webhook in client.webhooks.list():
            client.webhooks.delete(webhook.id)


@pytest.fixture
def receiver(receivers):
    return receivers[0]
