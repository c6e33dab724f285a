"""The `sandfarm` command, the embedded farm and the lab. Heavy imports wait until a command needs them."""
