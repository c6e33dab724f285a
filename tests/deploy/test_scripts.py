import pytest

from tests.support.processes import ROOT, output_of


@pytest.mark.parametrize("name", ["demo", "setup", "test", "hardware-report"])
def test_a_script_that_is_asked_for_help_only_shows_its_usage(name):
    purpose, usage = output_of(ROOT / "scripts" / name, "--help").splitlines()

    assert purpose.endswith(".")
    assert usage.startswith(f"Usage: scripts/{name} ")
