"""A Redis, an API and a scheduler with no worker behind them, for what is measured without real hosts."""

import os
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from bench.farm import SANDFARM
from sandfarm_cli.hosting.embedded.supervisor import free_port
from sandfarm_core.settings import Settings, variable
from sandfarm_core.tenants.keys import generate_api_key
from sandfarm_core.tokens import generate_key_pair


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    env: dict[str, str]

    @property
    def key(self) -> str:
        return self.env[variable("operator_key")]

    def client(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {self.key}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)


def _start(
    stack: ExitStack, argv: list[str], env: dict[str, str] | None = None
) -> tuple[subprocess.Popen[bytes], Path]:
    log = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
    process = stack.enter_context(subprocess.Popen(argv, env=env, stdout=log, stderr=log))
    stack.callback(process.terminate)
    return process, Path(log.name)


def start_redis(stack: ExitStack) -> Settings:
    folder, password, port = stack.enter_context(tempfile.TemporaryDirectory()), secrets.token_hex(), free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", password, "--dir", folder, "--save", ""]
    process, _ = _start(stack, ["redis-server", *options, "--maxmemory", "3gb"])
    while process.poll() is None:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return Settings(redis_url=f"redis://:{password}@127.0.0.1:{port}", object_store=folder)
        time.sleep(0.02)
    raise RuntimeError("Redis did not start")


def start_server(stack: ExitStack, argv: list[str], env: dict[str, str], address: str) -> Server:
    process, log = _start(stack, argv, env)
    while process.poll() is None:
        with suppress(httpx.ConnectError):
            httpx.get(f"http://{address}/healthz", timeout=120, trust_env=False)
            return Server(f"http://{address}", process.pid, env)
        time.sleep(0.1)
    raise RuntimeError(f"a server did not start: {log.read_text()[-2000:]}")


def _environment(redis: Settings, **settings: str) -> dict[str, str]:
    settings |= {"redis_url": redis.redis_url, "object_store": redis.object_store}
    env = {name: value for name, value in os.environ.items() if not name.startswith("SANDFARM_")}
    return env | {variable(name): value for name, value in settings.items()}


def start_api(stack: ExitStack, redis: Settings) -> Server:
    """It has one process, and its operator's key also opens `/metrics`."""
    address, key = f"127.0.0.1:{free_port()}", generate_api_key()
    keys = {"operator_key": key, "metrics_token": key, "signing_key": generate_key_pair()[0]}
    env = _environment(redis, api_listen=address, api_processes="1", **keys)
    return start_server(stack, [*SANDFARM, "serve", "api"], env, address)


def start_scheduler(stack: ExitStack, redis: Settings) -> int:
    """Returns its process id. It gives up no host for an hour, since simulated ones pause between trials."""
    return _start(stack, [*SANDFARM, "serve", "scheduler"], _environment(redis, host_timeout_s="3600"))[0].pid
