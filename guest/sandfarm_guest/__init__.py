"""The agent that runs as PID 1 in every sandbox. Standard library only."""
