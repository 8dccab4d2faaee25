"""Linear algebra on small matrices, for the other kernels."""
