"""Attributes one row's value to the terms of the objective."""
