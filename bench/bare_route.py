"""The least that a service on Flask and Celery could do for a create."""

import os

from celery import Celery
from flask import Flask

QUEUE = "bare"


def create_app() -> Flask:
    app, celery = Flask(__name__), Celery(broker=os.environ["SANDFARM_REDIS_URL"])

    @app.post("/v1/sandboxes")
    def create() -> tuple[dict[str, str], int]:
        return {"id": celery.send_task("create", queue=QUEUE, ignore_result=True).id}, 202

    return app
