"""Between-shot spectral analysis for fusion experiments."""
