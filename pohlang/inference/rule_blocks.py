"""Compile a rule on the pairs that involve query rows. Blocks use concatenated indexing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pohlang.check import typed_ast
from pohlang.compile.rule_analysis import find_rule_edges
from pohlang.inference.context import PredictionContext
from pohlang.ir.blocks import Blocks
from pohlang.numerics.types import Bools, Ints
from pohlang.relations import compile_relation
from pohlang.relations.binding import get_conjuncts
from pohlang.runtime.parallel import split_into_slices

MIN_BATCH_SIZE = 100_000


def has_one_block_per_group(rule: typed_ast.RuleStatement) -> bool:
    """Whether each group or hyperedge is a single block, so that query and training rows need not be separated."""
    atoms, head = get_conjuncts(rule.body), rule.head
    operators = [atom.operator for atom in atoms if isinstance(atom, typed_ast.PairComparison) and not atom.by]
    edges_count = sum(isinstance(atom, typed_ast.InEdges) for atom in atoms)
    is_plain = (
        len(operators) + edges_count == len(atoms) and "!=" not in operators and not (head.margin or head.squared)
    )
    return is_plain and edges_count <= 1 and len(operators) - operators.count("=") <= 1


def split_into_batches(context: PredictionContext) -> list[Ints]:
    """Split the query rows so that the blocks of a batch need no more memory than those of training did."""
    rules = [node for node in context.fitted_model.dependencies.statements if isinstance(node, typed_ast.RuleStatement)]
    has_one_block_per_row = all(has_one_block_per_group(r) and not (r.head.hard or find_rule_edges(r)) for r in rules)
    batch_size = max(MIN_BATCH_SIZE, context.training_row_count // (1 if has_one_block_per_row else 4))
    rows = np.arange(len(context.query))
    return [rows[batch] for batch in split_into_slices(len(rows), batch_size)]


def generate_training_blocks(
    rule: typed_ast.RuleStatement, context: PredictionContext, query_rows: Ints, is_bipartite: bool
) -> Iterator[Blocks]:
    """Cover the pairs of a training row and one of `query_rows`.

    If `is_bipartite`, each block has its query rows on one level and its training rows on the other.
    """
    dataset, is_query = context.concatenated, context.build_query_mask(query_rows)
    is_training = np.arange(len(dataset)) < context.training_row_count
    hypergraphs = {name: context.build_training_hypergraph(name, is_query) for name in find_rule_edges(rule)}
    is_either = is_training | is_query
    for first, second in [(is_query, is_training), (is_training, is_query)] if is_bipartite else [(is_either,) * 2]:
        yield from compile_relation(rule.body, dataset, hypergraphs, first, second).lower(_soften_head(rule)).blocks


def generate_bipartite_query_blocks(
    rule: typed_ast.RuleStatement, context: PredictionContext, is_left: Bools, is_right: Bools
) -> Iterator[Blocks]:
    """Cover the pairs between two disjoint sets of query rows, with each set on one level."""
    for first, second in ((is_left, is_right), (is_right, is_left)):
        yield from lower_on_query_pairs(replace(rule, head=_soften_head(rule)), context, first, second)


def lower_on_query_pairs(
    rule: typed_ast.RuleStatement, context: PredictionContext, is_first: Bools, is_second: Bools
) -> tuple[Blocks, ...]:
    hypergraphs = {name: context.get_joint_hypergraph(name) for name in find_rule_edges(rule)}
    return compile_relation(rule.body, context.joint_dataset, hypergraphs, is_first, is_second).lower(rule.head).blocks


def _soften_head(rule: typed_ast.RuleStatement) -> typed_ast.RuleHead:
    """A hard head would be transitively reduced, which drops pairs that the callers evaluate one by one."""
    return replace(rule.head, hard=False, balanced=False)
