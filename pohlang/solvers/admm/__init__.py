"""Consensus ADMM, which users know as the solver `blocks`. `loop` holds the algorithm."""
