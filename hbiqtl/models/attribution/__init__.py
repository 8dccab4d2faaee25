"""Which cell types an effect lies in."""
