"""A project's webhooks, and the events that wait for them."""
