"""Open an input at an S3 or HTTP URL: `hdf5` and `zarr_group` in parts, and `download` whole."""
