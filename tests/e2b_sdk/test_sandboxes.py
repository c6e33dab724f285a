import pytest
from e2b import Sandbox, SandboxNotFoundException


def test_a_sandbox_is_created_found_and_killed(e2b_farm):
    sandbox = Sandbox.create(metadata={"a b": "c&d"}, timeout=600)

    assert Sandbox.connect(sandbox.sandbox_id).get_info().metadata == {"a b": "c&d"}
    assert e2b_farm.e2b_client.get(sandbox.sandbox_id).run("echo hi").stdout == "hi\n"
    assert (sandbox.kill(), sandbox.kill()) == (True, False)
    with pytest.raises(SandboxNotFoundException):
        sandbox.get_info()
