"""A CpG's independent signals, each a variant with an effect in every cell type."""
