import os
import shutil
import subprocess

import pytest

from tests.support.processes import ROOT


def needs(*programs):
    """CI must have the tools. Elsewhere there may be no conda client to fetch them with."""
    missing = [program for program in programs if not shutil.which(program)]
    is_skipped = bool(missing) and not os.environ.get("CI")
    return pytest.mark.skipif(is_skipped, reason=f"no {', '.join(missing)}; scripts/test installs with micromamba")


def output_of(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_secrets(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


@pytest.fixture(scope="session")
def secrets_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("secrets") / "secrets.env"
    file.write_text(output_of(ROOT / "deploy/make-secrets"))
    return file
