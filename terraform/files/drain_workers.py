"""Drains the workers that their auto-scaling group wants to terminate, and lets each go once it is empty.

It runs on the control hosts, so that workers need no operator key. It keeps no state, and any number may run.
"""

import os
import time
from typing import Any

import boto3
import structlog
from botocore.exceptions import ClientError

from sandfarm import Client, NotFound, SandfarmError

log = structlog.get_logger()

_ROUND_S = 15


def release_drained(farm: Client, autoscaling: Any, group: str, hook: str) -> None:
    groups = autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[group])["AutoScalingGroups"]
    instances = [instance for found in groups for instance in found["Instances"]]
    for host_id in (each["InstanceId"] for each in instances if each["LifecycleState"] == "Terminating:Wait"):
        try:
            if _drain(farm, host_id):
                autoscaling.complete_lifecycle_action(
                    AutoScalingGroupName=group,
                    LifecycleHookName=hook,
                    InstanceId=host_id,
                    LifecycleActionResult="CONTINUE",
                )
                log.info("released for termination", host=host_id)
        except (SandfarmError, ClientError) as error:  # Another control host may have been first.
            log.warning("not released", host=host_id, error=str(error))


def _drain(farm: Client, host_id: str) -> bool:
    """Begin or continue, and return whether the host is empty."""
    try:
        farm.request("POST", f"/v1/hosts/{host_id}/drain")
        return bool(farm.request("GET", f"/v1/hosts/{host_id}")["state"] == "drained")
    except NotFound:  # It never joined, or has been given up.
        return True


def main() -> None:
    farm, autoscaling = Client(api_key=os.environ["SANDFARM_OPERATOR_KEY"]), boto3.client("autoscaling")
    while True:
        release_drained(farm, autoscaling, os.environ["WORKER_GROUP"], os.environ["DRAIN_HOOK"])
        time.sleep(_ROUND_S)


if __name__ == "__main__":
    main()
