"""The duality gap: a feasible point gives the upper bound, and the dual variables give the lower bound."""
