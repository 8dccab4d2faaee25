"""Priors from sorted cells: building them, and looking them up for a scan."""
