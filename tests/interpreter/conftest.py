import pytest


@pytest.fixture(scope="module")
def notebook(container_farm):
    """One sandbox for a module's tests, at the smallest size, since a start takes seconds."""
    with container_farm.client.create("code-interpreter", lifetime=900, env={"GREETING": "hello"}) as created:
        yield created
