"""A run day: every shot that appears in some folders or on some streams, on one warm cluster."""
