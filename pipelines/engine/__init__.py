"""What runs a shot on a Dask cluster: the ingest actor, its tasks and its supervisor."""
