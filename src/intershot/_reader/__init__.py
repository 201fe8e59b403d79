"""A store as its readers see it: finished chunks, masked channels, and what follows from them."""
