"""`sandfarm mcp`: sandboxes as tools for a model."""
