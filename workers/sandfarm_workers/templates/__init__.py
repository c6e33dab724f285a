"""Builds, stores and caches what sandboxes start from."""
