"""Other services' protocols, translated onto the functions that the native routes call."""
