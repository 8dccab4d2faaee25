"""The test of every pair, and the effects of those kept."""
