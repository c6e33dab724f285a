"""A 200 MB TLS download from a sandbox through the proxy, beside the same from the host.

The farm and the server run in network namespaces that have no route out.
"""

import argparse
import os
import socket
import ssl
import statistics
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from pathlib import Path

from bench.farm import running_farm
from bench.meters import ProxyMemory
from bench.namespaces import Namespace
from sandfarm import Sandbox
from sandfarm_workers.network.proxy.certificates import Issuer, generate_authority, public_part

SERVER, CLIENT = "203.0.113.10", "203.0.113.2"
SIZE, ROUNDS = 200_000_000, 5
MAX_GROWTH_MIB = 8
CURL = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--output", "/dev/null"]
CURL += ["--write-out", "%{size_download} %{time_total}"]
URL = f"https://{SERVER}/"
DIRECT = "Direct, from the host"


def serve(listener: socket.socket, context: ssl.SSLContext) -> None:
    block = os.urandom(1_000_000)
    while True:
        try:
            peer, _ = listener.accept()
        except OSError:
            return
        with suppress(OSError), context.wrap_socket(peer, server_side=True) as tls:
            size = SIZE if tls.recv(65536).startswith(b"GET / ") else len(block)
            tls.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\nConnection: close\r\n\r\n" % size)
            for _ in range(size // len(block)):
                tls.sendall(block)


def seconds_of(output: str) -> float:
    size, seconds = output.split()
    if int(size) != SIZE:
        raise RuntimeError(f"the trial does not count: {size} bytes arrived")
    return float(seconds)


def download(sandbox: Sandbox, *options: str) -> float:
    return seconds_of(sandbox.run([*CURL, *options, URL]).stdout)


def run(options: argparse.Namespace) -> bool:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        near, far = cleanup.enter_context(Namespace()), cleanup.enter_context(Namespace())
        near.join(CLIENT, far, SERVER)
        authority, roots = generate_authority("Benchmark"), folder / "roots.pem"
        roots.write_text(public_part(authority))
        with far.entered():
            listener = cleanup.enter_context(socket.create_server((SERVER, 443)))
        threading.Thread(
            target=serve, args=(listener, Issuer(authority).context(ip_address(SERVER))), daemon=True
        ).start()
        cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
        cleanup.enter_context(near.entered())
        settings = {"SANDFARM_EGRESS_OPEN": SERVER, "SANDFARM_EGRESS_ROOTS": str(roots)}
        client = cleanup.enter_context(running_farm(folder / "farm", options.backend, settings))
        inspected, unread = (
            client.create(network={"allow": [{"host": SERVER, "mode": mode}]}) for mode in ("inspect", "passthrough")
        )
        inspected.run([*CURL, f"{URL}small"])
        rows: dict[str, Callable[[], float]] = {
            DIRECT: lambda: seconds_of(subprocess.check_output([*CURL, "--cacert", str(roots), URL], text=True)),
            "From a sandbox, inspected": lambda: download(inspected),
            "From a sandbox, passthrough": lambda: download(unread),
        }
        memory = ProxyMemory(folder / "farm")
        rounds = [[trial() for trial in rows.values()] for _ in range(ROUNDS)]  # in turns, so noise falls on all
        download(inspected, "--limit-rate", "40M")  # A slow reader must slow the server, not fill the proxy.
        peak_mib = memory.peak_mib()
    medians = dict(zip(rows, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    print(f"| 200 MB over TLS, {ROUNDS} trials | Median | MB/s | Against direct |\n|---|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} s | {SIZE / 1e6 / median:.0f} | {median / medians[DIRECT]:.2f}× |")
    print(f"\nThe proxy's resident memory: {memory.before_mib:.1f} MiB before, {peak_mib:.1f} MiB at most.")
    return peak_mib - memory.before_mib <= MAX_GROWTH_MIB
