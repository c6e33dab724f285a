"""The object store: an S3 bucket, or a folder on a farm that is one machine."""

import io
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO, Protocol
from urllib.parse import urlsplit

from sandfarm_core.errors import HostError, SetupError
from sandfarm_core.records import Span
from sandfarm_core.settings import Settings

_READ_BYTES = 1 << 20
_CONFLICT_PAUSES_S = (0.05, 0.2, 0.8)


class MissingObject(HostError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the object store has no {key}")


class StoreUnreachable(HostError):
    """The store is down or overloaded, and has not refused anything. The same call may work later."""


class ObjectStore(Protocol):
    def read(self, key: str, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        """Yield an object's bytes, or some of them. Raises MissingObject."""

    def keys(self, folder: str) -> Iterator[str]:
        """Yield every key that begins with `folder/`."""

    def delete_folder(self, folder: str) -> None:
        """Remove every object whose key begins with `folder/`."""

    def delete(self, key: str) -> None:
        """Remove an object, if it exists."""

    def upload(self, key: str, path: Path) -> None:
        """Store a file. The object appears whole or not at all."""

    def create(self, key: str, data: bytes) -> bool:
        """Store an object unless the key is taken, and return whether it was stored. Some stores replace it anyway."""


def open_object_store(settings: Settings) -> ObjectStore:
    settings.require("object_store")
    location = urlsplit(settings.object_store)
    if location.scheme == "s3" and location.netloc:
        return S3Store(location.netloc, location.path.strip("/"), settings.s3_endpoint or None)
    if settings.object_store.startswith("/"):
        return FolderStore(Path(settings.object_store))
    raise SetupError(f"SANDFARM_OBJECT_STORE={settings.object_store!r} is not s3://BUCKET[/PREFIX] or an absolute path")


def read_span(objects: ObjectStore, span: Span) -> Iterator[bytes]:
    return objects.read(span.key, span.offset, span.size)


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, key: str, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        try:
            with (self._root / key).open("rb") as file:
                file.seek(offset)
                while block := file.read(
                    _READ_BYTES if size is None else min(_READ_BYTES, offset + size - file.tell())
                ):
                    yield block
        except FileNotFoundError:
            raise MissingObject(key) from None

    def keys(self, folder: str) -> Iterator[str]:
        for parent, folders, names in os.walk(self._root / folder):
            folders[:] = [name for name in folders if not name.startswith(".draft-")]
            yield from (str(Path(parent, name).relative_to(self._root)) for name in names)

    def delete_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / folder)

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def upload(self, key: str, path: Path) -> None:
        with path.open("rb") as source:
            self._publish(key, source)

    def create(self, key: str, data: bytes) -> bool:
        return self._publish(key, io.BytesIO(data), replace=False)

    def _publish(self, key: str, source: IO[bytes], replace: bool = True) -> bool:
        target = self._root / key
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".draft-") as folder:
            with open(f"{folder}/object", "wb") as draft:
                shutil.copyfileobj(source, draft, _READ_BYTES)
                draft.flush()
                os.fsync(draft.fileno())
            try:
                (os.replace if replace else os.link)(draft.name, target)
            except FileExistsError:
                return False
        return True


class S3Store:
    def __init__(self, bucket: str, prefix: str, endpoint: str | None) -> None:
        import boto3  # slow to import, and a farm on a folder never needs it
        from botocore.config import Config

        config = Config(connect_timeout=5, read_timeout=60, retries={"mode": "standard"}, max_pool_connections=32)
        if endpoint:  # Compatible stores differ in checksums and virtual hosts. Manifests carry our own hashes.
            lenient = {"request_checksum_calculation": "when_required", "response_checksum_validation": "when_required"}
            config = config.merge(Config(s3={"addressing_style": "path"}, **lenient))
        self._client = boto3.session.Session().client("s3", endpoint_url=endpoint, config=config)
        self._bucket = bucket
        self._prefix = f"{prefix}/" if prefix else ""
        self._condition = {"IfNoneMatch": "*"}

    def read(self, key: str, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        if size == 0:  # which a range cannot express
            return
        part = {"Range": f"bytes={offset}-{'' if size is None else offset + size - 1}"} if offset or size else {}
        with self._translating_errors(key):
            reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key, **part)
            with closing(reply["Body"]) as body:
                if part and "ContentRange" not in reply and (offset or reply["ContentLength"] > size):
                    raise self._failure(key, "it ignores the header Range, which Sandfarm needs")
                yield from body.iter_chunks(_READ_BYTES)

    def keys(self, folder: str) -> Iterator[str]:
        with self._translating_errors(folder):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}{folder}/"):
                if page.get("IsTruncated") and not page.get("NextContinuationToken"):  # botocore would just stop.
                    raise self._failure(folder, "its listing is incomplete and cannot be continued")
                yield from (item["Key"].removeprefix(self._prefix) for item in page.get("Contents", []))

    def delete_folder(self, folder: str) -> None:
        for key in self.keys(folder):  # A batch delete needs a checksum on which compatible stores disagree.
            self.delete(key)

    def delete(self, key: str) -> None:
        with suppress(MissingObject), self._translating_errors(key):  # Unlike AWS, some stores report one.
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def upload(self, key: str, path: Path) -> None:
        with self._translating_errors(key):
            self._client.upload_file(str(path), self._bucket, self._prefix + key)

    def create(self, key: str, data: bytes) -> bool:
        pauses_s = list(_CONFLICT_PAUSES_S)
        with self._translating_errors(key):
            while True:
                condition = self._condition
                try:
                    self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data, **condition)
                    return True
                except self._client.exceptions.ClientError as error:
                    reply = error.response["ResponseMetadata"]
                    if (status := reply.get("HTTPStatusCode")) == HTTPStatus.PRECONDITION_FAILED:
                        # The object may be that of botocore's earlier attempt, whose reply was lost.
                        return reply.get("RetryAttempts", 0) > 0 and b"".join(self.read(key)) == data
                    if status == HTTPStatus.NOT_IMPLEMENTED and condition:
                        self._condition = {}
                    elif status == HTTPStatus.CONFLICT and pauses_s:
                        time.sleep(pauses_s.pop(0))  # AWS asks for a retry, which botocore does not make.
                    else:
                        raise

    def _failure(self, key: str, cause: object, kind: type[HostError] = HostError) -> HostError:
        return kind(f"the object store failed on s3://{self._bucket}/{self._prefix}{key}: {cause}")

    @contextmanager
    def _translating_errors(self, key: str) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import SSLError  # which botocore lets through while a body is read

        try:
            yield
        except self._client.exceptions.NoSuchKey:
            raise MissingObject(key) from None
        except (Boto3Error, BotoCoreError, ClientError, SSLError) as error:
            raise self._failure(key, error, StoreUnreachable if _is_outage(error) else HostError) from error


def _is_outage(error: BaseException) -> bool:
    from botocore.exceptions import ClientError, ConnectionError, HTTPClientError, IncompleteReadError

    if isinstance(error, ClientError):
        status: int = error.response["ResponseMetadata"].get("HTTPStatusCode", 0)
        return status == HTTPStatus.TOO_MANY_REQUESTS or (status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED)
    if isinstance(error.__context__, ClientError):  # which an upload wraps
        return _is_outage(error.__context__)
    return isinstance(error, ConnectionError | HTTPClientError | IncompleteReadError)
