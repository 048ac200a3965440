"""Compiled proximal operators of the order terms."""
