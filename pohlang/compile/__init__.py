"""Lowers checked statements and data to optimization problems."""
