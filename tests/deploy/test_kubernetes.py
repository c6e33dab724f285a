"""The manifests, as kustomize builds them and on a real cluster."""

import base64
import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import boto3
import pytest
import yaml

from sandfarm import Client
from sandfarm_core.settings import PREFIX, Settings, load_settings, variable
from tests.deploy.cluster import NODES, Cluster
from tests.deploy.conftest import needs, read_secrets
from tests.deploy.images import STAND_INS
from tests.deploy.usage import Usage, cgroup_of, remove_cgroup
from tests.support.processes import ROOT, eventually, output_of

pytestmark = needs("kubectl")

STORES = {"redis": "10.96.0.11", "s3": "10.96.0.12"}
STATE = "/var/lib/sandfarm/%s"  # A worker names its cgroups after this folder.
NODE_NAME = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}


def build(folder):
    documents = yaml.safe_load_all(output_of("kubectl", "kustomize", folder))
    return {(document["kind"], document["metadata"]["name"]): document for document in documents}


@pytest.fixture(scope="module")
def on_kind(secrets_file, tmp_path_factory):
    copy = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path_factory.mktemp("kustomize") / "copy")
    shutil.copy(secrets_file, copy / "kind/secrets.env")
    return build(copy / "kind")


def environment_of(objects, workload):
    """What the kubelet would give its container."""
    (container,) = objects[workload]["spec"]["template"]["spec"]["containers"]
    env = dict(objects["ConfigMap", container["envFrom"][0]["configMapRef"]["name"]]["data"])
    for entry in container["env"]:
        match entry:
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                env[entry["name"]] = base64.b64decode(objects["Secret", name]["data"][key]).decode()
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                env[entry["name"]] = "192.0.2.1"
            case _:
                env[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], entry["value"])
    return env


@pytest.mark.parametrize(
    ("workload", "keys"),
    [
        (("Deployment", "api"), {"signing_key", "operator_key", "public_key", "secrets_key"}),
        (("Deployment", "scheduler"), set()),
        (("Deployment", "worker"), {"public_key", "secrets_key"}),
    ],
)
def test_a_role_gets_valid_settings_and_only_its_own_keys(on_kind, secrets_file, workload, keys):
    env = environment_of(on_kind, workload)
    settings, known = load_settings(env), Settings.__struct_fields__

    assert {name for name in env if name.startswith(PREFIX)} <= set(map(variable, known))
    assert {name for name in known if name.endswith("_key") and getattr(settings, name)} == keys
    assert settings.redis_url == f"redis://:{read_secrets(secrets_file)['REDIS_PASSWORD']}@redis:6379/0"


def test_workers_need_kvm_nodes():
    worker = build(ROOT / "deploy/kubernetes/base")["Deployment", "worker"]["spec"]

    assert worker["template"]["spec"]["nodeSelector"] == {"sandfarm/kvm": "true"}


def write_overlay(folder, secrets_file):
    """The overlay for Kind with TLS, and what it takes to have two nodes on one kernel and no DNS."""
    copy = shutil.copytree(ROOT / "deploy/kubernetes", folder / "manifests")
    shutil.copy(secrets_file, copy / "kind/secrets.env")
    overlay = yaml.safe_load((file := copy / "kind/kustomization.yaml").read_text())
    overlay["components"] = ["../tls"]
    overlay["images"] = [
        {"name": f"sandfarm-{name}", "newName": f"sandfarm-{built}", "newTag": "latest"}
        for name, built in {"control": "api", "worker": "worker", "s3": "s3"}.items()
    ] + [{"name": "redis", "newName": STAND_INS["REDIS_IMAGE"].partition(":")[0], "newTag": "1"}]
    literals = overlay["configMapGenerator"][0]["literals"]
    literals.remove("SANDFARM_PORT_DOMAIN=localhost")
    literals += ["SANDFARM_PORT_DOMAIN=ports.localhost", "API_DOMAIN=localhost", "SANDFARM_HOST_MEMORY_MIB=4096"]
    pod, container = "/spec/template/spec", "/spec/template/spec/containers/0"
    additions = [
        ("Deployment", ".*", f"{pod}/hostAliases", [{"ip": ip, "hostnames": [name]} for name, ip in STORES.items()]),
        ("Deployment", ".*", f"{container}/imagePullPolicy", "Never"),
        ("Deployment", "api|scheduler|worker", f"{container}/resources", {}),
        ("Deployment", "redis|s3", f"{pod}/nodeSelector", {"kubernetes.io/hostname": NODES[0]}),
        ("Deployment", "worker", f"{container}/env/-", NODE_NAME),
        ("Deployment", "worker", f"{container}/env/-", {"name": "SANDFARM_STATE_DIR", "value": STATE % "$(NODE)"}),
        *(("Service", name, "/spec/clusterIP", ip) for name, ip in STORES.items()),
    ]
    for kind, name, path, value in additions:
        patch = json.dumps([{"op": "add", "path": path, "value": value}])
        overlay["patches"].append({"target": {"kind": kind, "name": name}, "patch": patch})
    file.write_text(yaml.safe_dump(overlay))
    return file.parent


def fill_bucket(cluster, secrets_file, folder_store):
    login = {"aws_access_key_id": "sandfarm", "aws_secret_access_key": read_secrets(secrets_file)["S3_PASSWORD"]}
    (address,) = cluster.field("pods", "{.items[*].status.podIP}", "--selector=app.kubernetes.io/component=s3").split()
    s3 = boto3.client("s3", endpoint_url=f"http://{address}:9000", region_name="us-east-1", **login)
    for path in filter(Path.is_file, folder_store.rglob("*")):
        s3.upload_file(str(path), "sandfarm", f"farm/{path.relative_to(folder_store)}")


@pytest.mark.full
@pytest.mark.timeout(2400)
def test_a_drain_and_a_rolling_update_move_sandboxes_and_lose_none(
    images, secrets_file, workspace, folder_store, monkeypatch
):
    folder = workspace("kubernetes")
    with ExitStack() as cleanup:
        for node in NODES:
            cleanup.callback(remove_cgroup, STATE % node)
        kubectl = cleanup.enter_context(Cluster(folder, images, "sandfarm"))
        kubectl("cordon", *NODES)  # so that no worker starts before the bucket is filled
        kubectl("apply", "--kustomize", write_overlay(folder, secrets_file))
        kubectl("scale", "deployment/worker", "--replicas=0")
        kubectl("uncordon", *NODES)
        kubectl("rollout", "status", "deployment/s3")
        fill_bucket(kubectl, secrets_file, folder_store)
        kubectl("scale", "deployment/worker", "--replicas=2")
        certificate, key = kubectl.make_certificate("farm", "DNS:localhost,DNS:*.ports.localhost")
        kubectl("create", "secret", "tls", "sandfarm-tls", f"--cert={certificate}", f"--key={key}")
        kubectl("rollout", "status", "deployment")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        operator_key = read_secrets(secrets_file)["SANDFARM_OPERATOR_KEY"]
        client = cleanup.enter_context(Client("https://localhost", operator_key, retry_for=120))
        usage = Usage(client, hosts=2)
        usage.check_port(certificate)
        usage.check()

        def wait_until_all_run():  # with nobody using them
            eventually(lambda: all(sandbox.refresh().state == "running" for sandbox in usage.sandboxes), within_s=300)

        usage.begin_job()
        workers = "--selector=app.kubernetes.io/component=worker"
        pods_before = kubectl.field("pods", "{.items[*].metadata.name}", workers).split()
        kubectl("rollout", "restart", "deployment/api", "deployment/scheduler", "deployment/worker")
        kubectl("rollout", "status", "deployment")
        assert not set(pods_before) & set(kubectl.field("pods", "{.items[*].metadata.name}", workers).split())
        wait_until_all_run()
        usage.check()

        usage.spread(hosts=2)
        usage.begin_job()
        assert cgroup_of(STATE % NODES[1]).is_populated()
        kubectl("drain", NODES[1])
        assert not cgroup_of(STATE % NODES[1]).is_populated()  # so the node may be switched off
        wait_until_all_run()
        assert len(usage.hosts()) == 1
        usage.check()
