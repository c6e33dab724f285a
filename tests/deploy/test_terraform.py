"""The AWS deployment, against the real provider's schema. Nothing reaches AWS."""

import re
import shutil
from pathlib import Path

from sandfarm_core.settings import Settings, variable
from sandfarm_workers.machines.backends import firecracker_release
from tests.deploy.conftest import needs
from tests.support.processes import ROOT, clean_environment, output_of

TERRAFORM = ROOT / "terraform"


@needs("tofu")
def test_it_is_valid_and_passes_its_own_tests(tmp_path):
    copy = shutil.copytree(
        TERRAFORM, tmp_path / "terraform", ignore=shutil.ignore_patterns(".terraform*", "*.tfstate*", "*.tfvars")
    )
    plugins = Path(shutil.which("tofu")).parents[1] / "plugins"  # where conda-forge puts providers
    options = {"cwd": copy, "env": clean_environment(HOME=tmp_path, TF_CLI_ARGS="-no-color")}

    output_of("tofu", "fmt", "-check", "-diff", "-recursive", **options)
    output_of("tofu", "init", "-backend=false", f"-plugin-dir={plugins}", **options)
    # The lock makes each command hash the provider's 1.3 GB again.
    lock = copy / ".terraform.lock.hcl"
    lock.write_text(re.sub(r"hashes = \[.*?\]", "", lock.read_text(), flags=re.DOTALL))

    assert "The configuration is valid." in output_of("tofu", "validate", **options)
    assert "2 passed, 0 failed" in output_of("tofu", "test", **options)


def test_hosts_get_only_settings_that_exist():
    text = "".join(file.read_text() for file in [TERRAFORM / "hosts.tf", *TERRAFORM.glob("files/*.sh")])

    assert set(re.findall(r"SANDFARM_\w+", text)) <= {"SANDFARM_URL", *map(variable, Settings.__struct_fields__)}


def test_hosts_get_the_firecracker_that_a_worker_would_download():
    variables = (TERRAFORM / "variables.tf").read_text()

    assert f'"{firecracker_release.VERSION}"' in variables
    assert f'"{firecracker_release._ARCHIVE_SHA256}"' in variables
