"""Products with the sparse basis, whose rows are expanded on demand.

Common arguments: `indices` (rows, axes) int16 and `fractions` (rows, axes) float64 locate each row on each axis;
`offsets` (terms + 1) int64 is `TermLayout.offsets`; `surfaces` (surfaces, 3) int64 holds each surface's two axes and
the node count of its second axis.
"""

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import inline_kernel, kernel


@inline_kernel
def _expand_row(
    indices: Ints, fractions: Floats, offsets: Ints, surfaces: Ints, row: int, nodes: Ints, entries: Floats
) -> int:
    """Overwrite `nodes` and `entries` with one row's nonzeros in increasing node order, and return their count."""
    curve_count = len(offsets) - 1 - len(surfaces)
    nodes[0], entries[0] = 0, 1.0
    count = 1
    for axis in range(curve_count):
        node, fraction = offsets[axis] + indices[row, axis], fractions[row, axis]
        nodes[count], entries[count] = node, 1 - fraction
        nodes[count + 1], entries[count + 1] = node + 1, fraction
        count += 2
    for surface in range(len(surfaces)):
        first, second, stride = surfaces[surface, 0], surfaces[surface, 1], surfaces[surface, 2]
        node = offsets[curve_count + surface] + indices[row, first] * stride + indices[row, second]
        u, v = fractions[row, first], fractions[row, second]
        nodes[count], entries[count] = node, (1 - u) * (1 - v)
        nodes[count + 1], entries[count + 1] = node + 1, (1 - u) * v
        nodes[count + 2], entries[count + 2] = node + stride, u * (1 - v)
        nodes[count + 3], entries[count + 3] = node + stride + 1, u * v
        count += 4
    return count


@kernel
def multiply_basis(
    indices: Ints, fractions: Floats, offsets: Ints, surfaces: Ints, node_values: Floats, scores: Floats
) -> None:
    """Overwrite `scores` (rows, outputs) with B · `node_values` (nodes, outputs)."""
    nodes, entries = np.empty(4 * len(offsets), np.uint32), np.empty(4 * len(offsets))
    for row in range(len(indices)):
        count = _expand_row(indices, fractions, offsets, surfaces, row, nodes, entries)
        for output in range(scores.shape[1]):
            total = 0.0
            for i in range(count):
                total += entries[i] * node_values[nodes[i], output]
            scores[row, output] = total


@kernel
def accumulate_transposed_product(
    indices: Ints, fractions: Floats, offsets: Ints, surfaces: Ints, row_values: Floats, product: Floats
) -> None:
    """Add Bᵀ · `row_values` (rows, outputs) to `product` (nodes, outputs)."""
    nodes, entries = np.empty(4 * len(offsets), np.uint32), np.empty(4 * len(offsets))
    for row in range(len(indices)):
        count = _expand_row(indices, fractions, offsets, surfaces, row, nodes, entries)
        for output in range(product.shape[1]):
            value = row_values[row, output]
            for i in range(count):
                product[nodes[i], output] += entries[i] * value


@kernel
def accumulate_upper_gram(
    indices: Ints, fractions: Floats, offsets: Ints, surfaces: Ints, weights: Floats, gram: Floats
) -> None:
    """Add the upper triangle of Bᵀ · diag(`weights`) · B to `gram` (nodes, nodes).

    Rows are expanded in tiles, and a tile updates one term's rows of `gram` at a time, so that those stay in cache.
    """
    tile_size = 1_024
    curve_count = len(offsets) - 1 - len(surfaces)
    count = 1 + 2 * curve_count + 4 * len(surfaces)
    nodes, entries = np.empty((tile_size, count), np.uint32), np.empty((tile_size, count))
    for start in range(0, len(indices), tile_size):
        row_count = min(tile_size, len(indices) - start)
        for row in range(row_count):
            _expand_row(indices, fractions, offsets, surfaces, start + row, nodes[row], entries[row])
            for j in range(count):
                gram[0, nodes[row, j]] += weights[start + row] * entries[row, j]
        # After the intercept, the nonzeros come in pairs of adjacent nodes.
        for i in range(1, count, 2):
            for row in range(row_count):
                row_nodes, row_entries = nodes[row], entries[row]
                lower_row, upper_row = gram[row_nodes[i]], gram[row_nodes[i + 1]]
                lower, upper = weights[start + row] * row_entries[i], weights[start + row] * row_entries[i + 1]
                lower_row[row_nodes[i]] += lower * row_entries[i]
                for j in range(np.uint32(i + 1), np.uint32(count)):
                    node, entry = row_nodes[j], row_entries[j]
                    lower_row[node] += lower * entry
                    upper_row[node] += upper * entry
