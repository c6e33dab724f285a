"""The AWS drainer against a real API and scheduler. Auto Scaling's replies are stubs, checked against its model."""

from datetime import UTC, datetime

import boto3
import pytest
from botocore.stub import Stubber

from terraform.files.drain_workers import release_drained
from tests.support.processes import eventually
from tests.support.services import S3_CREDENTIALS


def run_round(fleet, states, released):
    credentials = {name.lower(): value for name, value in S3_CREDENTIALS.items() if "KEY" in name}
    autoscaling = boto3.client("autoscaling", "us-east-1", endpoint_url="http://127.0.0.1:1", **credentials)
    instance = {"AvailabilityZone": "a", "HealthStatus": "Healthy", "ProtectedFromScaleIn": False}
    group = dict.fromkeys(["MinSize", "MaxSize", "DesiredCapacity", "DefaultCooldown"], 1) | {
        "AutoScalingGroupName": "workers",
        "AvailabilityZones": ["a"],
        "HealthCheckType": "EC2",
        "CreatedTime": datetime.now(UTC),
        "Instances": [instance | {"InstanceId": name, "LifecycleState": state} for name, state in states.items()],
    }
    completion = {"AutoScalingGroupName": "workers", "LifecycleHookName": "drain", "LifecycleActionResult": "CONTINUE"}
    with Stubber(autoscaling) as stubs:
        stubs.add_response("describe_auto_scaling_groups", {"AutoScalingGroups": [group]})
        for name in released:
            stubs.add_response("complete_lifecycle_action", {}, completion | {"InstanceId": name})
        release_drained(fleet.client, autoscaling, "workers", "drain")
        stubs.assert_no_pending_responses()


@pytest.mark.full
def test_a_worker_is_released_only_once_its_sandbox_is_safe(own_fleet):
    fleet = own_fleet(pool_size=0)
    fleet.add_worker("i-leaving")
    sandbox = fleet.client.create("base")

    def state():
        return fleet.client.request("GET", "/v1/hosts/i-leaving")["state"]

    run_round(fleet, {"i-leaving": "InService", "i-never-joined": "Terminating:Wait"}, released=["i-never-joined"])
    assert state() == "ready"

    fleet.scheduler.stop()  # so that nothing is moved yet
    run_round(fleet, {"i-leaving": "Terminating:Wait"}, released=[])
    assert state() == "draining"

    fleet.scheduler.start()
    eventually(lambda: state() == "drained", within_s=120)
    run_round(fleet, {"i-leaving": "Terminating:Wait"}, released=["i-leaving"])
    assert fleet.client.request("GET", f"/v1/sandboxes/{sandbox.id}")["host"] != "i-leaving"
