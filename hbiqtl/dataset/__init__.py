"""A study's inputs, decoded once into the cache, and read from there by every stage."""
