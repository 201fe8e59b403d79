"""The settings: their model, their one loader, and the translation of Delta's JSON."""
