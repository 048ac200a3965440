"""Builds the `Dataset` that later stages read from a checked model and its tables."""

from pohlang.data.build import build_dataset, build_new_rows
from pohlang.data.dataset import Dataset
from pohlang.data.pair_list import PairList
from pohlang.data.sources import open_sources

__all__ = ["Dataset", "PairList", "build_dataset", "build_new_rows", "open_sources"]
