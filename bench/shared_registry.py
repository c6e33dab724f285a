"""A registry from which a farm and a Docker engine both pull."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.namespaces import Namespace
from tests.support.registry import Registry

_FARM_ADDRESS, _DOCKER_ADDRESS = "192.0.2.1", "192.0.2.2"


@contextmanager
def registry_for_two(folder: Path) -> Iterator[tuple[Registry, Namespace]]:
    """The block runs in the farm's namespace, and is given the engine's. Neither has a route out."""
    with Namespace() as ours, Namespace() as theirs:
        ours.join(_FARM_ADDRESS, theirs, _DOCKER_ADDRESS)
        with ours.entered():
            registry = Registry(folder, host=_FARM_ADDRESS)
            try:
                yield registry, theirs
            finally:
                registry.stop()
