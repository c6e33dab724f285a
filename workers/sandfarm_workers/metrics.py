"""Samples what each sandbox uses."""

from sandfarm_core.settings import Settings
from sandfarm_core.store import Store
from sandfarm_workers.tenancy import Tenancy


class Sampler:
    def __init__(self, settings: Settings, host_id: str, store: Store, tenancy: Tenancy) -> None:
        self._settings = settings

    def sample(self) -> None:
        """Called every `metrics_interval_s`."""
