"""The Zarr store, which is also the run's journal. docs/store.md describes the format."""
