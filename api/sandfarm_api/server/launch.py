"""The API process: gunicorn with gevent."""

import os
import resource
import sys
from typing import NoReturn

from sandfarm_api.server.heads import MAX_HEAD_BYTES, MAX_HEADERS
from sandfarm_core.settings import Settings
from sandfarm_core.storage.objects import open_object_store
from sandfarm_core.store import Store
from sandfarm_core.tokens import Signer


def serve(settings: Settings) -> NoReturn:
    settings.require("redis_url", "signing_key")
    open_object_store(settings)
    # A bad setting gets one clear error here, not a traceback from each process.
    Signer(settings.signing_key, settings.public_key)
    store = Store(settings)
    store.database.wait_until_reachable()
    if settings.operator_key:
        store.api_keys.add_operator_key(settings.operator_key)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    options = [
        f"--bind={settings.api_listen}",
        f"--workers={settings.api_processes}",
        "--worker-class=sandfarm_api.server.worker.Worker",
        "--worker-connections=10000",
        "--keep-alive=320",  # longer than a load balancer's idle time, so that it is the one to close
        "--graceful-timeout=25",  # for requests in flight
        "--http-parser=python",  # The other one is used only where it is installed, and has limits of its own.
        "--limit-request-line=0",  # `heads` bounds it.
        f"--limit-request-fields={MAX_HEADERS}",
        f"--limit-request-field_size={MAX_HEAD_BYTES}",
        "--log-level=warning",
        "--no-control-socket",
        "--config=python:sandfarm_api.server.underscored_headers",
    ]
    # A fresh interpreter, because gevent must patch the standard library before anything else imports it.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "gunicorn", *options, "sandfarm_api.app:create_app()"])
