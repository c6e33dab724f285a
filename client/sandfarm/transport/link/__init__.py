"""One connection to a farm."""
