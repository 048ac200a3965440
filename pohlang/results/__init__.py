"""Solves each target, and derives the written values, diagnostics and explanations."""
