from tests.api.conftest import client, http, key, mine

__all__ = ["client", "http", "key", "mine"]
