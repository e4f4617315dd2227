"""Needle: a small language model that calls Python functions, in pure JAX."""
