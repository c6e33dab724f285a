"""The worker: runs sandboxes on one host."""
