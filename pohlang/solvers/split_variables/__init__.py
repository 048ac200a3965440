"""The ADMM variables z and u of each proximal term, and its proximal operator."""
