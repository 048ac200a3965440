"""Transformations that shrink or split a problem before ADMM runs."""
