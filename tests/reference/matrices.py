"""Every matrix of a model, dense and entry by entry. Values and distances are fractions, so ties are exact."""

import datetime
import math
import operator
from fractions import Fraction
from itertools import combinations, permutations
from statistics import mean, median, pvariance

import numpy as np

from tests.reference.description import And, Compare, GraphAtom, Not, Or, RowCondition, get_conjuncts

OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
UNKNOWN = None


def to_comparable(model, column, cell):
    """Return a number, a date's ordinal, an ordered text's rank, or other text unchanged."""
    if cell is None or (isinstance(cell, str) and column not in model.orders):
        return cell
    if isinstance(cell, datetime.date):
        return Fraction(cell.toordinal())
    return Fraction(model.orders[column].index(cell) if isinstance(cell, str) else repr(cell))


def get_comparable_cells(model, column):
    return [to_comparable(model, column, cell) for cell in model.table[column]]


def group_rows(model, columns):
    """Return the rows of each combination of values in `columns`. A row with an empty cell is in none."""
    rows_by_key = {}
    for row in range(model.row_count):
        key = tuple(model.table[column][row] for column in columns if column)
        if None not in key:
            rows_by_key.setdefault(key, []).append(row)
    return list(rows_by_key.values())


# Points


def iter_axes(model, columns, raw):
    """Yield, for each dimension, the centered coordinates and the variance that divides their squares."""
    for column in columns:
        values = get_comparable_cells(model, column)
        labels = sorted({value for value in values if isinstance(value, str)})
        one_hot = [[None if value is None else Fraction(value == label) for value in values] for label in labels]
        for axis in one_hot or [values]:
            known = [value for value in axis if value is not None]
            center = mean(known)
            yield (
                [0 if value is None else value - center for value in axis],
                1 if raw or labels else pvariance(known) or 1,
            )


def build_design_matrix(model, columns):
    """Return the standardized `columns`, of shape (row_count, dimension_count)."""
    return np.array(
        [np.array(axis, float) / math.sqrt(variance) for axis, variance in iter_axes(model, columns, False)]
    ).T


def compute_squared_distances(model, family):
    dimensions, rows = list(iter_axes(model, family.columns, family.raw)), range(model.row_count)
    return [[sum(Fraction(x[i] - x[j]) ** 2 / variance for x, variance in dimensions) for j in rows] for i in rows]


# Hypergraphs


def build_hyperedges(model, family):
    """Return (center row or None, rows) for each hyperedge."""
    if family.kind == "same":
        return [(None, rows) for rows in group_rows(model, family.columns)]
    if family.kind == "all":
        return [(None, list(range(model.row_count)))]
    if family.kind == "members":
        pairs, ids = model.pairs[family.columns[0]], model.table["id"]
        memberships = {entry[:2] for entry in pairs.entries}
        return [
            (None, [row for row, row_id in enumerate(ids) if (row_id, item_id) in memberships])
            for item_id in pairs.item_ids
        ]
    squares, search_groups, edges = compute_squared_distances(model, family), group_rows(model, [family.per]), []
    for i in range(model.row_count):
        group = next((rows for rows in search_groups if i in rows), [])
        if family.kind == "within":
            edges.append((i, [j for j in group if squares[i][j] <= Fraction(repr(family.size)) ** 2]))
            continue
        others = [j for _, j in sorted((squares[i][j], j) for j in group if j != i)][: family.size - 1]
        edges += [(i, [i, j]) for j in others] if family.pairwise else [(i, [i, *others] if group else [])]
    return edges


def build_incidence(model, name):
    edges = [rows for family in model.edges[name] for _, rows in build_hyperedges(model, family)]
    return np.array([[row in rows for rows in edges] for row in range(model.row_count)], float)


def build_cooccurrence(model, name):
    incidence = build_incidence(model, name)
    return incidence @ incidence.T


def build_adjacency(model, name):
    pairs, ids = model.pairs[name], model.table["id"]
    matrix = np.zeros((model.row_count, model.row_count))
    for row_id, other, amount in pairs.entries:
        matrix[ids.index(row_id), ids.index(other)] += amount if pairs.has_values else 1
    return np.maximum(matrix, matrix.T) if pairs.undirected else matrix


def compute_similarities(model, family):
    squares = np.array(compute_squared_distances(model, family), float)
    distances = [math.sqrt(squares[pair]) for pair in combinations(range(model.row_count), 2) if squares[pair] > 0]
    return np.exp(-squares / (2 * median(distances or [1]) ** 2))


def build_affinity(model, name, kernel=False):
    if name in model.pairs:
        return (build_adjacency(model, name) + build_adjacency(model, name).T) * (1 - np.eye(model.row_count))
    matrix = np.zeros((model.row_count, model.row_count))
    for family in model.edges[name]:
        similarities = compute_similarities(model, family) if kernel else np.ones_like(matrix)
        for center, rows in build_hyperedges(model, family):
            weight = 1 if center is None or not rows else similarities[center, rows].mean()
            for i in rows:
                matrix[i, rows] += similarities[i, rows] * weight / len(rows)
    return matrix * (1 - np.eye(model.row_count))


def build_laplacian(model, name):
    matrix = build_affinity(model, name)
    return np.diag(matrix.sum(axis=1)) - matrix


# Conditions and bodies


def build_evaluator(model, logic):
    """Return a function from (i, j) to a value or UNKNOWN. A condition reads only i."""
    match logic:
        case RowCondition(column, operator_name, value, side):
            values, constant = get_comparable_cells(model, column), to_comparable(model, column, value)
            return lambda i, j: _compare(values[j if side == "j" else i], operator_name, constant)
        case Compare(column, operator_name, by, flipped):
            values, by = get_comparable_cells(model, column), Fraction(repr(by))
            if flipped:
                return lambda i, j: _compare(values[j], operator_name, values[i], by)
            return lambda i, j: _compare(values[i], operator_name, values[j], by)
        case GraphAtom(graph, flipped):
            matrix = build_adjacency(model, graph) if graph in model.pairs else build_cooccurrence(model, graph)
            return lambda i, j: matrix[j, i] if flipped else matrix[i, j]
        case Not(part):
            inner = build_evaluator(model, part)
            return lambda i, j: UNKNOWN if inner(i, j) is UNKNOWN else float(inner(i, j) == 0)
    parts, combine = (
        [build_evaluator(model, part) for part in logic.parts],
        {And: _evaluate_and, Or: _evaluate_or}[type(logic)],
    )
    return lambda i, j: combine([part(i, j) for part in parts])


def _compare(left, operator_name, right, by=0):
    if left is None or right is None:
        return UNKNOWN
    if by:
        right = right + by if operator_name == ">" else right - by
    return float(OPERATORS[operator_name](left, right))


def _evaluate_and(values):
    return 0 if 0 in values else UNKNOWN if UNKNOWN in values else math.prod(values)


def _evaluate_or(values):
    largest = max(value or 0 for value in values)
    return UNKNOWN if largest == 0 and UNKNOWN in values else largest


def select_rows(model, condition):
    holds = build_evaluator(model, condition or And(()))
    return [row for row in range(model.row_count) if holds(row, row)]


def build_partial_incidence(model, body):
    value, matrix = build_evaluator(model, body), np.zeros((model.row_count, model.row_count))
    for i, j in permutations(range(model.row_count), 2):
        matrix[i, j] = value(i, j) or 0
    return matrix


def build_relation_matrix(model, body):
    other_conjuncts = [
        part for part in get_conjuncts(body) if not (isinstance(part, GraphAtom) and part.graph in model.edges)
    ]
    return build_partial_incidence(model, And(tuple(other_conjuncts)))


def compute_pair_weights(model, rule):
    matrix = build_partial_incidence(model, rule.body)
    if rule.balanced:
        equality_columns = [
            part.column for part in get_conjuncts(rule.body) if isinstance(part, Compare) and part.operator == "="
        ]
        for rows in group_rows(model, equality_columns):
            matrix[rows] /= max(len(rows) - 1, 1)
    return matrix


def compute_margins(model, rule):
    if not rule.slope:
        return np.full((model.row_count, model.row_count), float(rule.margin))
    (column,) = {
        part.column for part in get_conjuncts(rule.body) if isinstance(part, Compare) and part.operator[0] in "<>"
    }
    values = np.array(get_comparable_cells(model, column), float)
    return rule.slope * np.abs(values[:, None] - values)
