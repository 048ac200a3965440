"""Nearest-neighbor and radius search, from points to hyperedges."""
