"""Prediction from a fitted model whose training values and weights are frozen.

The rows to predict are *query rows*. In *concatenated* indexing the training rows come first, then the query rows.
"""
