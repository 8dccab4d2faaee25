"""Clumps, colocalization, enrichment and replication."""
