"""Kernels for a directed graph whose edges require `value[head] ≥ value[tail] + min_difference`."""

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import kernel


@kernel
def find_strong_components(indptr: Ints, heads: Ints) -> tuple[Ints, Ints]:
    """Return each node's component root, and the nodes in reverse topological order of their components.

    This is Tarjan's algorithm on a CSR graph. SciPy's version does not guarantee the order.
    """
    node_count = len(indptr) - 1
    components, order = np.full(node_count, -1, np.int32), np.empty(node_count, np.int32)
    preorder, lowlink = np.zeros(node_count, np.int32), np.zeros(node_count, np.int32)
    path, stack, cursors = np.empty(node_count, np.int32), np.empty(node_count, np.int32), indptr[:-1].copy()
    visited_count = output_count = stack_size = 0
    for root in range(node_count):
        depth, path[0] = (0 if preorder[root] else 1), root
        while depth:
            node = path[depth - 1]
            if not preorder[node]:
                visited_count += 1
                preorder[node] = lowlink[node] = visited_count
                stack[stack_size] = node
                stack_size += 1
            if cursors[node] < indptr[node + 1]:
                head = heads[cursors[node]]
                if not preorder[head]:
                    path[depth] = head
                    depth += 1
                    continue
                if components[head] < 0:
                    lowlink[node] = min(lowlink[node], lowlink[head])
                cursors[node] += 1
                continue
            depth -= 1
            while lowlink[node] == preorder[node] and components[node] < 0:
                stack_size -= 1
                components[stack[stack_size]], order[output_count] = node, stack[stack_size]
                output_count += 1
    return components, order


@kernel
def relax_edges(tails: Ints, heads: Ints, min_differences: Floats, values: Floats, is_reversed: bool) -> None:
    """Relax each edge once, in the given or the reversed order. Overwrites `values`."""
    for index in range(len(tails)):
        edge = np.uint64(len(tails) - 1 - index if is_reversed else index)
        head = np.uint32(heads[edge])
        values[head] = max(values[head], values[np.uint32(tails[edge])] + min_differences[edge])


@kernel
def run_bellman_ford(
    indptr: Ints,
    heads: Ints,
    min_differences: Floats,
    edges: Ints,
    tails_by_edge: Ints,
    components: Ints,
    order: Ints,
    values: Floats,
    parent_edges: Ints,
) -> int:
    """Raise `values` until all constraints hold, one strong component at a time in the topological `order`.

    The first four arrays are the CSR adjacency. Overwrites `values` and `parent_edges`, which have an entry for each
    node. Returns a node on a positive cycle, or -1.
    """
    node_count = len(order)
    queue, is_queued = np.empty(node_count, np.int32), np.zeros(node_count, np.bool_)
    walk_ids = np.full(node_count, -1, np.int64)
    start = walk_count = 0
    while start < node_count:
        component, size = components[order[start]], 0
        while start + size < node_count and components[order[start + size]] == component:
            queue[size], is_queued[order[start + size]] = order[start + size], True
            size += 1
        front, queue_length, pass_count = 0, size, 0
        while queue_length:
            node = queue[front]
            is_queued[node], front, queue_length = False, front + 1, queue_length - 1
            for index in range(indptr[node], indptr[node + 1]):
                head, difference = heads[index], min_differences[index]
                value = values[node] + difference
                if value <= values[head]:
                    continue
                is_internal = components[head] == component
                if is_internal and difference and value - values[head] <= 1e-13 * (1 + abs(difference) + abs(value)):
                    continue  # a rounding error, on a cycle whose margins sum to zero
                values[head], parent_edges[head] = value, edges[index]
                if is_internal and not is_queued[head]:
                    queue[(front + queue_length) % size], is_queued[head] = head, True
                    queue_length += 1
            if front == size:  # after each pass over the queue, look for a cycle among the parent edges
                front, pass_count = 0, pass_count + 1
                first_walk_id = walk_count
                for member in range(start, start + size if queue_length and pass_count > 1 else start):
                    ancestor = order[member]
                    while (
                        components[ancestor] == component
                        and walk_ids[ancestor] < first_walk_id
                        and parent_edges[ancestor] >= 0
                    ):
                        walk_ids[ancestor] = walk_count
                        ancestor = tails_by_edge[parent_edges[ancestor]]
                    if walk_ids[ancestor] == walk_count:
                        return ancestor
                    walk_count += 1
        start += size
    return -1
