"""Reads an image from its registry with skopeo, in a jail: its configuration, and the layers that are asked for."""

import base64
import hashlib
import json
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from sandfarm_core.network.reach import Reach, endpoints_of
from sandfarm_core.network.surroundings import extra_roots, read_surroundings
from sandfarm_core.settings import Settings
from sandfarm_core.templates.builds import Credentials
from sandfarm_core.templates.images import ImageReference
from sandfarm_core.templates.variables import ARCHITECTURE
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.images.jailer import WORK, Cell
from sandfarm_workers.registries.refusals import Refusals
from sandfarm_workers.templates.builds.image_config import ImageConfig, Setting
from sandfarm_workers.templates.builds.image_proxy import ImageProxy, ProxyError, Skopeo, output_of
from sandfarm_workers.templates.builds.registry_gate import PROXY, RegistryGate

T = TypeVar("T")

_MAX_DOCUMENT_BYTES = 4 << 20
_MAX_LOG_BYTES = 64 << 20  # It repeats headers that the registry chooses.
_TLS_FAILURE = re.compile("x509: |tls: |HTTP response to HTTPS")
_PASSING_FAILURE = re.compile(r"EOF|connection reset|timeout|HTTP status: 5|status code from registry:? 5")
_RETRY_AFTER_S = (1, 2)
_UNVERIFIED = (
    "the registry cannot be verified; the operator can add its authority to SANDFARM_EGRESS_ROOTS, "
    "or name it in SANDFARM_INSECURE_REGISTRIES"
)


class PullFailed(Exception):
    """The image is missing, out of reach, or of no use."""


class _Image(Struct):
    architecture: Setting = ""
    os: Setting = "linux"
    config: ImageConfig | None = None


class Blob(Struct):
    digest: Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
    size: Annotated[int, Meta(ge=0, le=1 << 50)]


class _Manifest(Struct):
    config: Blob
    layers: Annotated[list[Blob], Meta(max_length=1024)]


class RemoteImage:
    def __init__(
        self,
        proxy: ImageProxy,
        image: ImageReference,
        gate: RegistryGate,
        inspect: Callable[[str], bytes],
        watching: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """`inspect` gives the configuration of the image with a digest. `watching` goes round each request."""
        self._watching = watching
        self._proxy = proxy
        self._gate = gate
        self._id = self._patiently(lambda: proxy.call("OpenImage", f"docker://{image}"))
        manifest = _decoded(self._patiently(lambda: self._read("GetManifest")), _Manifest)
        self.layers, digest = manifest.layers, str(proxy.value)  # the lowest first
        try:
            text = self._patiently(lambda: self._read("GetBlob", manifest.config.digest, manifest.config.size))
        except ProxyError:
            # The proxy turns Docker's format into OCI's. That configuration lacks SHELL, and no registry has it.
            text = self._patiently(lambda: inspect(digest))
        found = _decoded(text, _Image)
        if found.os != "linux" or found.architecture not in ("", ARCHITECTURE):
            there = f"{found.os[:40]}/{found.architecture[:40]}"
            raise PullFailed(f"it is for {there}, and this host is linux/{ARCHITECTURE}")
        self.config = found.config or ImageConfig()

    def download(self, blob: Blob, target: Path) -> None:
        """Other images will get this layer by its digest, so that is not left to the jailed program to check."""

        def attempt() -> str:
            digest = hashlib.sha256()
            with target.open("wb") as file:
                for piece in self._proxy.fetch("GetBlob", self._id, blob.digest, blob.size):
                    digest.update(piece)
                    if file.tell() + len(piece) > blob.size:
                        raise PullFailed(f"its layer {blob.digest} is larger than its manifest says")
                    file.write(piece)
            return f"sha256:{digest.hexdigest()}"

        if self._patiently(attempt) != blob.digest:
            raise PullFailed(f"its layer {blob.digest} has another digest")

    def _read(self, method: str, *arguments: object) -> bytes:
        text = b""
        for piece in self._proxy.fetch(method, self._id, *arguments):
            if len(text := text + piece) > _MAX_DOCUMENT_BYTES:
                raise PullFailed("its manifest or configuration is too large")
        return text

    def _patiently(self, attempt: Callable[[], T]) -> T:
        for pause_s in _RETRY_AFTER_S:
            try:
                with self._watching():
                    return attempt()
            except ProxyError as error:
                if self._gate.problem or not _PASSING_FAILURE.search(str(error)):
                    raise
            time.sleep(pause_s)
        with self._watching():
            return attempt()


@contextmanager
def open_image(
    image: ImageReference,
    credentials: Credentials | None,
    folder: Path,
    settings: Settings,
    gateways: list[str],
    check: Callable[[], None],
    on_refusal: Callable[[float], None] = lambda _: None,
) -> Iterator[RemoteImage]:
    """`folder` is for the jail. `on_refusal` is as for `Refusals`. Raises PullFailed or Limited."""
    reach, refusals = Reach(settings, read_surroundings(settings, gateways)), Refusals(on_refusal)
    skopeo = partial(Skopeo, HostFolder(settings), check, refusals.read_log)
    with RegistryGate(settings, reach) as gate, skopeo() as jail:
        try:
            if image.registry != "docker.io":  # which is an alias, and public
                reach.admit(*endpoints_of(image.registry)[0])  # for a clear message; the gate enforces it anyway
        except (OSError, ValueError) as error:
            raise PullFailed(f"its registry is out of reach: {error}") from None
        cell = partial(_cell, image, credentials, folder, gate, extra_roots(settings))

        def inspect(digest: str) -> bytes:
            source = f"docker://{image.registry}/{image.repository}@{digest}"
            with skopeo() as other:
                other.start(cell("inspect", "--config", "--raw", source), on_listening=gate.serve)
                try:
                    return output_of(other)
                finally:
                    other.read_log()

        @contextmanager
        def watching() -> Iterator[None]:
            refusals.begin_request()
            try:
                yield
            except ProxyError as error:
                jail.read_log()
                refusals.raise_if_limited(str(error))
                raise
            jail.read_log()

        channel = jail.start(cell("experimental-image-proxy"), channel=socket.SOCK_SEQPACKET, on_listening=gate.serve)
        try:
            yield RemoteImage(ImageProxy(jail, channel), image, gate, inspect, watching)
        except ProxyError as error:
            cause = _without(credentials, str(error))[-1000:]
            problem = gate.problem or (_UNVERIFIED if _TLS_FAILURE.search(cause) else None)
            raise PullFailed(f"{problem} ({cause})" if problem else cause) from None


def _cell(
    image: ImageReference, credentials: Credentials | None, folder: Path, gate: RegistryGate, roots: str, *command: str
) -> Cell:
    auths = {image.registry: {"auth": _basic(credentials)}} if credentials else {}
    proxy = "http://{}:{}".format(*PROXY)
    return Cell(
        folder=str(folder),
        argv=[
            *("skopeo", "--insecure-policy", "--tmpdir", WORK),  # The policy would be about signatures.
            "--debug",  # Nothing else tells that it waits after a 429.
            *(*command, "--authfile", "/auth.json"),
            f"--tls-verify={str(not gate.is_insecure(image.registry)).lower()}",
        ],
        env={"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy, "SSL_CERT_DIR": "/roots", "HOME": "/nonexistent"},
        files={
            "/auth.json": json.dumps({"auths": auths}),
            "/etc/hosts": "127.0.0.1 localhost\n",
            "/roots/operator.pem": roots,
        },
        shown={path: path for path in ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")},
        listen=list(gate.listeners),
        max_file_bytes=_MAX_LOG_BYTES,
    )


def _decoded(text: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise PullFailed(f"it is not an image in the OCI or the Docker 2 format: {str(error)[:200]}") from None


def _basic(credentials: Credentials) -> str:
    return base64.b64encode(f"{credentials.username}:{credentials.password}".encode()).decode()


def _without(credentials: Credentials | None, text: str) -> str:
    """A registry may repeat them in its error. skopeo quotes some replies, and cuts others short in mid-word."""
    if credentials is None:
        return text
    for secret in (_basic(credentials), json.dumps(credentials.password)[1:-1], credentials.password):
        text = text.replace(secret, "***")
    return re.sub(r"(StatusCode: \d+), .*", r"\1", text, flags=re.DOTALL)
