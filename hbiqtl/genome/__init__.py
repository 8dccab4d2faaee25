"""Chromosomes' names, and places along them."""
