"""The CUDA back end. Only `analysis.backend = "cuda"` imports it."""
