"""The modules that job scripts run with `python -m`. Their names and flags must never change."""
