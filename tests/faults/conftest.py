import pytest

from tests.support.services import S3Server


@pytest.fixture(scope="module")
def own_s3(workspace):
    """One that can be stopped without troubling other farms."""
    server = S3Server(workspace("s3"))
    yield server
    server.stop()
