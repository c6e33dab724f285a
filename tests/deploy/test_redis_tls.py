"""`rediss://`, as ElastiCache needs it, through both libraries that reach Redis."""

import pytest
from kombu.exceptions import OperationalError
from redis import RedisError

from sandfarm_cli.hosting.embedded.supervisor import free_port
from sandfarm_core.operations.dispatch import celery_app
from sandfarm_core.redis.database import Database
from sandfarm_core.settings import Settings
from tests.support.processes import Service, output_of
from tests.support.services import accepts_connections


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    output_of("openssl", *request.split(), "-keyout", key, "-out", certificate)
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no --requirepass test-password"
    files = ["--dir", folder, "--tls-cert-file", certificate, "--tls-key-file", key]
    redis = Service(["redis-server", *options.split(), *files], folder / "redis.log")
    redis.wait_until(lambda: accepts_connections(port))
    yield port, certificate
    redis.stop()


def ping_store(settings):
    return Database(settings).redis.ping()


def ping_broker(settings):
    with celery_app(settings).connection_for_write() as connection:
        return connection.ensure_connection(max_retries=0).default_channel.client.ping()


@pytest.mark.parametrize("ping", [ping_store, ping_broker])
def test_the_certificate_and_its_name_are_checked(server, ping, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "amqp://127.0.0.1:1")  # another application's
    port, certificate = server

    def settings(host, query=""):
        return Settings(redis_url=f"rediss://:test-password@{host}:{port}/0{query}")

    assert ping(settings("localhost", f"?ssl_ca_certs={certificate}"))
    for untrusted in (settings("localhost"), settings("127.0.0.1", f"?ssl_ca_certs={certificate}")):
        with pytest.raises((RedisError, OperationalError), match="CERTIFICATE_VERIFY_FAILED"):
            ping(untrusted)
