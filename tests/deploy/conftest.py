import os
import shutil

import pytest

from tests.deploy.images import save_images
from tests.support.processes import ROOT, output_of


def needs(*programs):
    """CI must have the tools. Elsewhere there may be no conda client to fetch them with."""
    missing = [program for program in programs if not shutil.which(program)]
    is_skipped = bool(missing) and not os.environ.get("CI")
    return pytest.mark.skipif(is_skipped, reason=f"no {', '.join(missing)}; scripts/test installs with micromamba")


def read_secrets(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


@pytest.fixture(scope="session")
def secrets_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("secrets") / "secrets.env"
    output_of(ROOT / "deploy/make-secrets", file)
    return file


@pytest.fixture(scope="session")
def images(workspace, secrets_file):
    folder = workspace("images") / "images"
    folder.mkdir()
    return save_images(folder, secrets_file)
