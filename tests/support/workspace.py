"""Folders for farms, whose state is too large to keep until the run ends."""

import os
import shutil

import pytest

scopes_being_set_up = ["function"]  # innermost last; the first stands for a test's body
folders_by_scope = {"function": [], "module": [], "session": []}


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request):
    scopes_being_set_up.append({"class": "module", "package": "session"}.get(request.scope, request.scope))
    try:
        return (yield)
    finally:
        scopes_being_set_up.pop()


def keep_only_logs(scope):
    while folders_by_scope[scope]:
        for large in [path for path in folders_by_scope[scope].pop().iterdir() if path.is_dir()]:
            shutil.rmtree(large)


# These two are set up before the other fixtures of their scopes, and so end after them.
@pytest.fixture(autouse=True)
def clear_after_test():
    yield
    keep_only_logs("function")


@pytest.fixture(autouse=True, scope="module")
def clear_after_module():
    yield
    keep_only_logs("module")


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """Makes folders that last for the scope of the test or fixture that asks."""
    assert os.geteuid() == 0, "these tests need root; scripts/test runs them with sudo"

    def make(name):
        folders_by_scope[scopes_being_set_up[-1]].append(folder := tmp_path_factory.mktemp(name))
        return folder

    yield make
    keep_only_logs("session")
