"""Placement of sandboxes on hosts, and the process that keeps the records moving."""
