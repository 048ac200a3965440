"""Hyperedges over the rows of a table, and the matrices and affinities that they define."""

from pohlang.hypergraph.builder import build_hypergraph
from pohlang.neighbors.hypergraph import Hypergraph

__all__ = ["Hypergraph", "build_hypergraph"]
