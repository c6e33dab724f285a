"""Redis and an S3 server, on loopback."""

import io
import json
import secrets
import shutil
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import botocore.exceptions
import redis
import urllib3
from botocore.awsrequest import AWSResponse

from sandfarm_cli.hosting.embedded.supervisor import free_port
from sandfarm_core.errors import SetupError
from tests.support.processes import ROOT, Service, clean_environment

REDIS_PASSWORD = "test-password"
S3_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "sandfarm-test",
    "AWS_SECRET_ACCESS_KEY": "sandfarm-test-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
}


def accepts_connections(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def lasting_port():
    """A free port that no outgoing connection can take while its server is down."""
    first_ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    for _ in range(100):
        with suppress(SetupError):
            return free_port(10_000 + secrets.randbelow(max(1, first_ephemeral - 10_000)))
    return free_port()


class RedisServer(Service):
    """`lines` are added to its configuration. With a `certificate`, it speaks only TLS."""

    def __init__(self, folder, *lines, name="redis", certificate=None, is_sentinel=False, host="127.0.0.1"):
        self.port = lasting_port()
        self.url = f"redis://:{REDIS_PASSWORD}@{host}:{self.port}/0"
        own = [f"bind {host}", f"port {self.port}", f"dir {folder}", f"requirepass {REDIS_PASSWORD}"]
        if not is_sentinel:
            own += [f"masterauth {REDIS_PASSWORD}", "appendonly yes", 'save ""', "repl-diskless-sync-delay 0"]
        if certificate:
            self.url = f"rediss{self.url.removeprefix('redis')}?ssl_ca_certs={certificate}"
            own += ["port 0", f"tls-port {self.port}", "tls-auth-clients no", "tls-replication yes"]
            own += [f"tls-{use}-file {certificate}" for use in ("cert", "key", "ca-cert")]
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.conf").write_text("\n".join([*own, *lines]) + "\n")
        argv = ["redis-server", folder / f"{name}.conf", *(["--sentinel"] if is_sentinel else [])]
        super().__init__(argv, folder / f"{name}.log")

    def start(self):
        super().start()
        self.client = redis.Redis.from_url(self.url)
        self.wait_until(self._answers)

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


def refusal(request, status, code):
    """A reply for botocore's hook `before-send`."""
    body = io.BytesIO(f"<Error><Code>{code}</Code></Error>".encode())
    return AWSResponse(request.url, status, {}, urllib3.HTTPResponse(body, preload_content=False))


class S3Server(Service):
    def __init__(self, folder, host="127.0.0.1"):
        port, self.folder = lasting_port(), folder
        self.endpoint = f"http://{host}:{port}"
        self.port, self._host = port, host
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=S3_CREDENTIALS["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=S3_CREDENTIALS["AWS_SECRET_ACCESS_KEY"],
            region_name="us-east-1",
        )
        argv, variables = self._command()
        super().__init__(argv, folder / "s3.log", clean_environment(HOME=folder, **variables))

    def _command(self):
        if not shutil.which("minio"):
            assert shutil.which("moto_server"), "there is no S3 server on the PATH; scripts/test installs one"
            return ["moto_server", "--host", self._host, "--port", self.port], {}
        return ["minio", "server", "--quiet", "--address", f"{self._host}:{self.port}", self.folder / "data"], {
            "MINIO_ROOT_USER": S3_CREDENTIALS["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": S3_CREDENTIALS["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }

    def start(self):
        super().start()
        self.wait_until(lambda: accepts_connections(self.port, self._host) and self._answers())

    def _answers(self):
        try:
            return self.client.list_buckets()
        except (botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError):
            return False  # While it starts, MinIO may accept one connection and refuse the next.

    def new_bucket(self, name, copy_of=None):
        """Make a bucket, with the objects of a folder store in it. Returns the settings that name it."""
        self.client.create_bucket(Bucket=name)
        if copy_of:
            self.fill(name, copy_of)
        return {"object_store": f"s3://{name}/farm", "s3_endpoint": self.endpoint}

    def fill(self, bucket, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.client.upload_file(str(path), bucket, f"farm/{path.relative_to(folder)}")

    @contextmanager
    def stopped(self):
        buckets = [] if shutil.which("minio") else self.client.list_buckets()["Buckets"]  # moto keeps nothing on disk
        kept = {(b["Name"], key): self.read(b["Name"], key) for b in buckets for key in self.keys(b["Name"], "")}
        self.stop()
        try:
            yield
        finally:
            self.start()
            for bucket in buckets:
                self.client.create_bucket(Bucket=bucket["Name"])
            for (bucket, key), data in kept.items():
                self.client.put_object(Bucket=bucket, Key=key, Body=data)

    def read(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def keys(self, bucket, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"farm/{prefix}")
        return [item["Key"] for page in pages for item in page.get("Contents", [])]


class SeaweedServer(S3Server):
    def _command(self):
        weed, data = ROOT / ".cache/seaweedfs/bin/weed", self.folder / "data"
        assert weed.exists(), "SeaweedFS is missing; `scripts/test --full` installs it with a conda client"
        data.mkdir()
        keys = {"accessKey": S3_CREDENTIALS["AWS_ACCESS_KEY_ID"], "secretKey": S3_CREDENTIALS["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", "dir": data}
        for part in ("master", "volume", "filer", "s3"):
            options |= {f"{part}.port": lasting_port(), f"{part}.port.grpc": lasting_port()}
        options |= {f"{part}.localSocket": self.folder / f"{part}.sock" for part in ("filer", "s3")}
        options |= {"s3": "true", "s3.port": self.port, "s3.port.iceberg": 0, "s3.config": self.folder / "s3.json"}
        options |= {"volume.max": 1000, "master.volumeSizeLimitMB": 256}  # Each bucket takes several volumes.
        options |= {"volume.preStopSeconds": 0}
        return [weed, "server", *(f"-{name}={value}" for name, value in options.items())], {}
