"""What every role shares: records, state machines, stores, settings and errors."""
