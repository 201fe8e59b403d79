"""Intershot's own stream: samples over ADIOS2 SST, and acknowledgements over TLS."""
