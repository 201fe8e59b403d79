"""Read objects at `s3://`, `https://` and `http://` URLs, through fsspec's connections.

- `protocols` makes one request of either kind, and says what a refusal means;
- `objects` adds the retries and the bounds on waiting, and is what other packages use;
- `file` shows one object as a file, for h5py, and `zarr_store` shows many as a Zarr store.
"""
