import os

import pytest

from sandfarm_core.settings import Settings
from sandfarm_core.storage.objects import open_object_store
from tests.support.services import S3_CREDENTIALS, SeaweedServer

SERVERS = ["s3", pytest.param("seaweedfs", marks=pytest.mark.full)]


@pytest.fixture
def s3_credentials(monkeypatch):
    for name, value in S3_CREDENTIALS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def seaweedfs(workspace):
    server = SeaweedServer(workspace("seaweedfs"))
    yield server
    server.stop()


def new_bucket(request):
    request.getfixturevalue("s3_credentials")
    return open_object_store(Settings(**request.getfixturevalue(request.param).new_bucket(f"b{os.urandom(6).hex()}")))


@pytest.fixture(params=SERVERS)
def bucket(request):
    return new_bucket(request)


@pytest.fixture(params=["folder", *SERVERS])
def objects(request, tmp_path):
    if request.param == "folder":
        return open_object_store(Settings(object_store=str(tmp_path / "objects")))
    return new_bucket(request)
