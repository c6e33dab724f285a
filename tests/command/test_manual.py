"""The examples in the manual run."""

import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, clean_environment

PAGES = {
    "README.md": ["python"],
    "docs/usage.md": ["python", "sh"],
    "docs/api.md": ["sh"],
    "docs/jobs.md": ["python", "sh"],
    "docs/evaluation.md": ["python"],
    **{
        f"docs/{name}.md": ["python"]
        for name in ("operations", "tenants", "lifecycle", "ports", "templates", "network", "interpreter")
    },
}
EXAMPLES = [
    pytest.param(language, code, id=f"{page}-{language}-{number}")
    for page, languages in PAGES.items()
    for language in languages
    for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example_runs(container_farm, tmp_path, language, code):
    connection = f'{{"url": "{container_farm.url}", "api_key": "{container_farm.new_project_key()}"}}'
    (tmp_path / "connection.json").write_text(connection)
    interpreter = [sys.executable] if language == "python" else ["bash", "-e", "-o", "pipefail"]

    done = subprocess.run(
        [*interpreter, "-c", code], env=clean_environment(SANDFARM_STATE_DIR=tmp_path), capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    assert done.stdout
    assert "request_id" not in done.stdout  # which only an error has
