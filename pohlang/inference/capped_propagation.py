"""Longest-path propagation over difference constraints, to locate the rows that make them infeasible."""

import numpy as np

from pohlang.numerics.csr import group_indices_by_key
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.jit import kernel
from pohlang.solvers.feasibility.difference_constraints import DifferenceConstraintGraph
from pohlang.solvers.feasibility.graph_kernels import find_strong_components

_MAX_PASSES_WITHOUT_CYCLE = 64


def propagate_lower_limits(graph: DifferenceConstraintGraph, lower_limits: Floats, upper_limits: Floats) -> Floats:
    """Return the implied lower limits when no value passes on more than its upper limit.

    So one infeasible value does not make all values above it infeasible. `graph` must have no positive cycle.
    """
    auxiliary_count = graph.node_count - graph.value_count
    levels = np.append(lower_limits, np.full(auxiliary_count, -np.inf))
    _run_propagation(graph, levels, np.append(upper_limits, np.full(auxiliary_count, np.inf)), graph.node_count + 1)
    return levels[: graph.value_count].reshape(lower_limits.shape)


def find_divergent_components(graph: DifferenceConstraintGraph) -> Ints:
    """Return each value's strongly connected component if propagation does not converge in it, and otherwise -1.

    This includes every component with a positive cycle.
    """
    levels, caps = np.zeros(graph.node_count), np.full(graph.node_count, np.inf)
    components, is_divergent = _run_propagation(graph, levels, caps, _MAX_PASSES_WITHOUT_CYCLE)
    return np.where(is_divergent[components], components, -1)[: graph.value_count]


def _run_propagation(
    graph: DifferenceConstraintGraph, levels: Floats, caps: Floats, max_passes: int
) -> tuple[Ints, Bools]:
    indptr, edges = group_indices_by_key(graph.tails, graph.node_count)
    heads = graph.heads[edges]
    components, reverse_order = find_strong_components(indptr, heads)
    arrays = indptr, heads, graph.min_differences[edges], components, reverse_order[::-1].copy()
    return components, _propagate_levels(*arrays, levels, caps, max_passes)


@kernel
def _propagate_levels(
    indptr: Ints,
    heads: Ints,
    gains: Floats,
    components: Ints,
    order: Ints,
    levels: Floats,
    caps: Floats,
    max_passes: int,
) -> Bools:
    """Run queue-based Bellman-Ford in each component, in topological `order`. Return which ones did not converge."""
    node_count, start = len(order), 0
    queue, is_queued = np.empty(node_count, np.int32), np.zeros(node_count, np.bool_)
    is_divergent = np.zeros(node_count, np.bool_)
    while start < node_count:
        component, size = components[order[start]], 0
        while start + size < node_count and components[order[start + size]] == component:
            queue[size], is_queued[order[start + size]] = order[start + size], True
            size += 1
        pop_count, push_count = 0, size
        while pop_count < min(push_count, max_passes * size):
            node = queue[pop_count % size]
            is_queued[node] = False
            pop_count += 1
            for edge in range(indptr[node], indptr[node + 1]):
                head, level = heads[edge], min(levels[node], caps[node]) + gains[edge]
                is_internal = components[head] == component
                # The gains of a zero-weight cycle cancel only up to rounding.
                tolerance = 1e-13 * (1 + abs(gains[edge]) + abs(level)) if is_internal and gains[edge] else 0.0
                if level - tolerance > levels[head]:
                    levels[head] = level
                    if is_internal and not is_queued[head]:
                        queue[push_count % size], is_queued[head] = head, True
                        push_count += 1
        is_divergent[component] = pop_count < push_count
        start += size
    return is_divergent
