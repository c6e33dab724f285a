"""Points E2B's SDKs at a farm."""


def e2b_variables(url: str, api_key: str) -> dict[str, str]:
    """Every address that the SDKs know is set, since each would otherwise be that of E2B's cloud."""
    return {
        "E2B_API_KEY": api_key,
        "E2B_API_URL": url,
        "E2B_SANDBOX_URL": url,
        "E2B_VOLUME_API_URL": url,
        "E2B_DOMAIN": "localhost",  # only a last resort: a farm with a domain for ports names it in each reply
    }
