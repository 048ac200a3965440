"""Latent factor models of observed pairs: mf, socdim, smf and lfl."""

from pohlang.factors.supervision import Supervision

__all__ = ["Supervision"]
