"""A shot's way from its source to its store. Internal to Intershot."""
