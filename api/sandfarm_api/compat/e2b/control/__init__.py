"""E2B's control plane: what its SDKs call with an API key."""
