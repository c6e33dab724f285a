"""Every program in `examples/` runs, with the variables that `sandfarm env` gives."""

import subprocess
import sys

import pytest

from tests.support.processes import ROOT

EXPECTED = {
    "agent_loop.py": "the middle two\nattempt 2 passed",
    "data_analysis.py": "{'city': ['Lima', 'Oslo'], 'units': [37, 58]}\nsaved a bar chart",
    "e2b_unchanged.py": "5 words.txt\n[('the', 2)]",
    "hello.py": "isolation:  container",
    "parallel.py": "4 squared is 16",
}
RUN_BY_THE_README = {"second_worker.py"}  # It needs an embedded farm.


@pytest.mark.parametrize("name", sorted({path.name for path in (ROOT / "examples").glob("*.py")} - RUN_BY_THE_README))
def test_an_example_program_runs(e2b_farm, tmp_path, name):
    env = e2b_farm.e2b_environment | {"SANDFARM_URL": e2b_farm.url, "SANDFARM_API_KEY": e2b_farm.e2b_key}

    output = subprocess.check_output([sys.executable, ROOT / "examples" / name], env=env, cwd=tmp_path, text=True)

    assert EXPECTED[name] in output
