"""A whole farm on SeaweedFS. The fixture `bucket` takes the tests of single calls there too."""

import subprocess

import pytest

from tests.support.judging import ADD, RIGHT, WRONG, judge_on
from tests.support.processes import SANDFARM, eventually


@pytest.mark.full
def test_a_farm_saves_builds_judges_backs_up_and_cleans_up(own_fleet, seaweedfs, prebuilt, tmp_path):
    fleet = own_fleet(**seaweedfs.new_bucket("whole-farm", copy_of=prebuilt()))  # with no other test's saves
    first, client = fleet.add_worker("first", pool_size=0), fleet.client
    (tmp_path / "Dockerfile").write_text("FROM base\nRUN echo built > built\n")
    client.templates.build("app", context=tmp_path)
    sandbox = client.create("app", lifetime=1800)
    sandbox.run("head -c 20M /dev/urandom > data; md5sum data > sum", timeout=120)
    sandbox.suspend()
    for verb in ("create", "verify"):
        subprocess.run([*SANDFARM, "backup", verb, "s3://whole-farm/backup"], env=fleet.api.env, check=True)

    assert fleet.command("host", "drain", first.host_id).returncode == 0
    fleet.add_worker("second", pool_size=0)  # Its cache is empty.
    assert sandbox.run("md5sum -c sum; cat built", timeout=120).stdout == "data: OK\nbuilt\n"
    job = client.jobs.wait(client.jobs.submit("tr a b < in | tee out", files={"in": "aa"}, collect=["out"]).id)
    assert b"".join(client.jobs.output(job.id)) == b"bb"
    assert [row["verdict"] for row in judge_on(fleet, ADD, [RIGHT, WRONG])] == ["passed", "failed"]

    assert seaweedfs.keys("whole-farm", "saved/")
    sandbox.delete()
    eventually(lambda: not seaweedfs.keys("whole-farm", "saved/"), 120)
