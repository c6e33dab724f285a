"""Lend this machine's embedded farm a second worker, called `second`, until Ctrl-C or `sandfarm down`.

In a cloud, each new host does the same: it runs `sandfarm serve worker` with the address of the farm's Redis and
object store, and two of its keys. Here those come from the embedded farm's state folder.

Its sandboxes end with it, unless you first run `sandfarm host drain second --wait`.
"""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time

from sandfarm_cli.hosting.embedded.state import StateFolder
from sandfarm_cli.hosting.embedded.supervisor import free_port
from sandfarm_core.settings import load_settings
from sandfarm_workers.host.machine import HostFolder

if os.geteuid() != 0:  # A worker needs root.
    os.execvp("sudo", ["sudo", "--preserve-env=SANDFARM_STATE_DIR", sys.executable, "-B", *sys.argv])
farm = StateFolder(load_settings().state_path)
if not farm.connection.exists():
    sys.exit("no farm is running here: start one with `sandfarm up --detach`")
try:
    fcntl.flock(os.open(farm.root / "second-worker.lock", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    sys.exit("the second worker is running already")

launch, secrets = farm.latest_launch(), farm.secrets()
(redis_port,) = re.findall(r"^port (\d+)$", (farm.redis / "redis.conf").read_text(), re.MULTILINE)
folder = tempfile.mkdtemp(prefix="sandfarm-second-", dir=farm.root.parent)
variables = {
    "SANDFARM_OBJECT_STORE": str(farm.objects),
    **launch.variables,
    "SANDFARM_REDIS_URL": f"redis://:{secrets.redis_password}@127.0.0.1:{redis_port}/0",
    "SANDFARM_PUBLIC_KEY": secrets.public_key,
    "SANDFARM_SECRETS_KEY": secrets.secrets_key,
    "SANDFARM_BACKEND": launch.backend,
    # Two workers on one machine must differ in these.
    "SANDFARM_HOST_ID": "second",
    "SANDFARM_STATE_DIR": folder,
    "SANDFARM_GATEWAY_LISTEN": f"127.0.0.1:{free_port()}",
}

worker = subprocess.Popen(
    [sys.executable, "-m", "sandfarm_cli", "serve", "worker"], env=os.environ | variables, start_new_session=True
)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, lambda *_: worker.terminate())
while worker.poll() is None and farm.connection.exists():
    time.sleep(0.2)
if worker.poll() is None:
    worker.terminate()
worker.wait()

# A host in a cloud is thrown away whole. This one shares a kernel with the first, so its traces are removed.
HostFolder(load_settings(variables)).clear()
shutil.rmtree(folder)
sys.exit(worker.returncode)
