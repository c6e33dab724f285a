"""The network that a sandbox sees."""
