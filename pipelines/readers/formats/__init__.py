"""The recorded inputs, one module for each format."""
