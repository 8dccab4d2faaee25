"""Which cell types an effect lies in."""

CALL_LFSR = 0.05
"""Here, so that `show` can have it without loading a kernel."""
