"""Lowering of rule bodies to blocks, counts and matrices, without materializing pairs where possible."""

from pohlang.ir.blocks import Blocks
from pohlang.relations.inversion_counting import PairCounts
from pohlang.relations.relation import LoweredRule, Relation, SizeEstimate, compile_relation

__all__ = ["Blocks", "LoweredRule", "PairCounts", "Relation", "SizeEstimate", "compile_relation"]
