"""Starts `guest_servers.py` in a sandbox, and reaches it as a browser would."""

import io
import zipfile
from pathlib import Path

import httpx
import websockets

from tests.support.processes import eventually

WEB, WEBSOCKET = 8000, 8001
ECHO, DIGEST, ENDS_FIRST, RESETS, NEVER_READS = range(9000, 9005)


def start_servers(sandbox):
    library, package = io.BytesIO(), Path(websockets.__file__).parent
    with zipfile.ZipFile(library, "w") as archive:
        for source in package.rglob("*.py"):
            archive.write(source, source.relative_to(package.parent))
    sandbox.files.write("websockets.zip", library.getvalue())
    sandbox.files.write("servers.py", Path(__file__).with_name("guest_servers.py").read_bytes())
    sandbox.run("python3 servers.py > servers.log 2>&1 &")
    eventually(lambda: WEB in [port.port for port in sandbox.ports.list()], within_s=300)


def host_of(farm, sandbox, port=WEB):
    return f"{port}-{sandbox.id}.localhost:{farm.api_port}"


def visit(farm, host, target="/", method="GET", headers=(), **options):
    """One request by host name, with no credentials but those that are given."""
    headers = {"Host": host, **dict(headers)}
    return httpx.request(method, farm.url + target, headers=headers, trust_env=False, timeout=120, **options)


def open_tunnels(sandbox, port):
    """How many connections the agent holds to a port."""
    rows = [row.split() for row in sandbox.run("cat /proc/net/tcp").stdout.splitlines()[1:]]
    return sum(row[2].endswith(f":{port:04X}") and row[9] != "0" for row in rows)
