"""Webhooks, to which the farm sends a project's events."""
