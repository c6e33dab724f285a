"""One module for each resource. Routes only translate; the work is done by `Farm` and `Guests`."""
