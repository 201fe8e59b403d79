"""The public Python interface, which `intershot` exports."""
