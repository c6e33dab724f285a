"""A project of its own for each test."""

from contextlib import suppress

import pytest

from sandfarm import AuthenticationError, Client


@pytest.fixture
def project_farm(container_farm):
    """A module overrides this to have its projects on another farm."""
    return container_farm


@pytest.fixture
def key(project_farm):
    """The key of a new project, so that a test sees only its own records."""
    return project_farm.new_project_key()


@pytest.fixture
def http(project_farm, key):
    with project_farm.http_for(key) as session:
        yield session


@pytest.fixture
def client(project_farm, key):
    with Client(project_farm.url, key) as connected:
        yield connected
        with suppress(AuthenticationError):  # The test has deleted its project.
            for sandbox in connected.list():
                sandbox.delete()


@pytest.fixture
def stranger(project_farm):
    """A client of another new project."""
    with Client(project_farm.url, project_farm.new_project_key()) as connected:
        yield connected


@pytest.fixture
def mine(client):
    return client.create()
