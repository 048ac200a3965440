"""Rounds solved values to a grid, so that every hard rule and bound still holds."""
