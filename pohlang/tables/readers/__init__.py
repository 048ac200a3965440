"""Readers from files and frames to untyped columns."""
