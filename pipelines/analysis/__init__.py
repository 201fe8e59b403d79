"""The analysis of one chunk in memory, from raw samples to results."""
