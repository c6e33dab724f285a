"""The steps by which an operator replaces the secrets key and the certificate authority, apart from HTTP."""

from collections import Counter
from typing import Any

from sandfarm_api.farm import Farm
from sandfarm_api.network.policies import sealer_of
from sandfarm_core.errors import RequestError, invalid, not_found
from sandfarm_core.network.authority import Authority, generate_authority
from sandfarm_core.network.keyring import Authorities, HostKeys, host_keys
from sandfarm_core.network.store import Secrets
from sandfarm_core.registries.logins import Logins
from sandfarm_core.storage.keys import SpaceKeys
from sandfarm_core.templates.builds import SHARED
from sandfarm_core.webhooks.store import SECRETS_TABLE

_NAMES_SHOWN = 100
_STORAGE_KEY = "(storage key)"  # It counts as one of its project's secrets, under a name that no other can have.


class Keyring:
    def __init__(self, farm: Farm) -> None:
        self._store = farm.store
        self._sealer = sealer_of(farm)
        self._authorities = Authorities(farm.store.database, self._sealer)
        self._space_keys = SpaceKeys(farm.store.database, farm.settings.secrets_key)

    def describe(self) -> dict[str, Any]:
        opened_by = {
            prefix + name: key_id
            for prefix, secrets in self._secrets().items()
            for name, key_id in secrets.key_ids(self._sealer).items()
        }
        opened_by |= {f"{space}/{_STORAGE_KEY}": key_id for space, key_id in self._space_keys.openers().items()}
        counts = Counter(opened_by.values())
        sealed_with, pems = self._authorities.find()
        authorities = list(map(Authority, pems))
        return {
            "keys": [
                {"id": key_id, "seals": not place, "secrets": counts[key_id], "authorities": key_id == sealed_with}
                for place, key_id in enumerate(self._sealer.key_ids)
            ],
            "unreadable_secrets": counts[None],
            "unreadable_names": [name for name, key_id in opened_by.items() if key_id is None][:_NAMES_SHOWN],
            "authorities": [
                {"id": each.id, "signs": not place, "created_at": each.created_at, "endorsed": bool(each.endorsements)}
                for place, each in enumerate(authorities)
            ],
            "hosts": [
                {
                    "id": host_id,
                    "key_ids": held.key_ids if held else [],
                    "has_authorities": _has_all(held, [authority.id for authority in authorities]),
                }
                for host_id, held in self._hosts().items()
            ],
        }

    def reseal(self, *, force: bool) -> int:
        """Returns the number of secrets that were sealed anew."""
        self._require_key_on_hosts(force)
        if self._authorities.find()[1]:
            self._authorities.change(lambda authorities: authorities)
        return self._space_keys.reseal() + sum(secrets.reseal(self._sealer) for secrets in self._secrets().values())

    def add_authority(self, *, force: bool) -> None:
        """If one waits to sign already, it stays the next, so that this can be repeated."""
        self._require_key_on_hosts(force)
        self._authorities.change(lambda pems: pems if pems[1:] else [*pems, generate_authority(after=Authority(*pems))])

    def retire_authority(self, authority_id: str, *, force: bool) -> None:
        hosts = self._hosts()

        def without_it(pems: list[bytes]) -> list[bytes]:
            ids = [Authority(pem).id for pem in pems]
            if authority_id not in ids:
                raise not_found("certificate authority", authority_id)
            if len(ids) == 1:
                raise invalid("authority_id", "it is the only one; add another first")
            if authority_id == ids[0] and not force:
                _wait_for([host for host, held in hosts.items() if not _has_all(held, ids)], "the new authority")
            return [pem for pem, each in zip(pems, ids, strict=True) if each != authority_id]

        self._require_key_on_hosts(force)
        self._authorities.change(without_it)

    def _require_key_on_hosts(self, force: bool) -> None:
        """A host that cannot open what this API seals would cut its sandboxes off."""
        key_id = self._sealer.key_id
        lacking = [host for host, held in self._hosts().items() if not held or key_id not in held.key_ids]
        _wait_for([] if force else lacking, f"the secrets key {key_id}")

    def _secrets(self) -> dict[str, Secrets]:
        """By what their names are shown with."""
        database, projects = self._store.database, self._store.projects.names()
        logins = {f"{owner}/(login) ": Logins(database, owner).secrets for owner in (*projects, SHARED)}
        webhooks = {f"{project}/(webhook) ": Secrets(database, project, SECRETS_TABLE) for project in projects}
        return {f"{project}/": Secrets(database, project) for project in projects} | logins | webhooks

    def _hosts(self) -> dict[str, HostKeys | None]:
        return {host.id: host_keys(self._store.database, host.id) for host in self._store.hosts.all()}


def _has_all(held: HostKeys | None, authority_ids: list[str]) -> bool:
    return held is not None and held.authority_ids in ([], authority_ids) and not held.guests_behind


def _wait_for(hosts: list[str], what: str) -> None:
    if hosts:
        message = f"{what} has not reached {', '.join(hosts[:_NAMES_SHOWN])}; try again once it has, or use `force`"
        raise RequestError("not_finished", message, hosts=hosts)
