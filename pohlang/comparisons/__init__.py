"""Strengths from wins, draws and losses: a cumulative-logit model on arrays, with a Gaussian prior."""
