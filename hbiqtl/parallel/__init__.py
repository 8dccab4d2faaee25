"""Running tasks: workers, Dask, resources and progress."""
