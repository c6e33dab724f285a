"""Jobs and the shards of evaluations."""
