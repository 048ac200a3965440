"""Feasibility of the hard terms: repair of approximate solutions, and certificates of infeasibility."""
