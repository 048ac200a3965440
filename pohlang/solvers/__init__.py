"""Solvers that take a `Problem` and return its minimizer."""
