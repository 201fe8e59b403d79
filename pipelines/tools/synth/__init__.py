"""A synthetic KSTAR shot whose physics is known by construction."""
