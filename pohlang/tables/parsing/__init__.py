"""Parsers from cells to typed columns."""
