"""Pairs far apart: a screen of the whole genome, and the signs of a shift in composition."""
