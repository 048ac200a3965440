"""One new row's problem, stated densely over the table with that row added last. It shares no code with pohlang."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from statistics import mean, median, pvariance
from unittest import mock

import cvxpy as cp
import numpy as np

from tests.reference import matrices, objective
from tests.reference.description import RowBound


def restrict_to_rows(model, rows):
    """The model on some of its rows, with the listings among them."""
    table = {name: [cells[row] for row in rows] for name, cells in model.table.items()}
    ids = set(table["id"])
    pairs = {
        name: replace(
            pairs_statement,
            entries=tuple(
                x for x in pairs_statement.entries if x[0] in ids and (pairs_statement.item_ids or x[1] in ids)
            ),
        )
        for name, pairs_statement in model.pairs.items()
    }
    return replace(model, table=table, pairs=pairs)


def freeze_statistics(training):
    """Make the reference take its means, scales, categories and sigma from the training rows."""

    def compute_axes(model, columns, raw):
        for column in columns:
            values = matrices.get_comparable_cells(model, column)
            labels = sorted({value for value in values[: training.row_count] if isinstance(value, str)})
            one_hot = [[None if value is None else Fraction(value == label) for value in values] for label in labels]
            for axis in one_hot or [values]:
                known = [value for value in axis[: training.row_count] if value is not None]
                center, constant = mean(known), not (raw or labels or pvariance(known))
                centered = [0 if value is None or constant else value - center for value in axis]
                yield centered, 1 if raw or labels else pvariance(known) or 1

    def compute_similarities(model, family):
        squares = np.array(matrices.compute_squared_distances(model, family), float)
        distances = [
            math.sqrt(squares[pair]) for pair in combinations(range(training.row_count), 2) if squares[pair] > 0
        ]
        return np.exp(-squares / (2 * median(distances or [1]) ** 2))

    return mock.patch.multiple(matrices, iter_axes=compute_axes, compute_similarities=compute_similarities)


class SingleRowProblem:
    """`scores` and `trend` are the training rows', outputs × rows; `trend` is the mean without a linear part."""

    def __init__(self, training, extended, target, scores, trend):
        self.training, self.extended, self.target, self.scores = training, extended, target, scores
        names = objective.get_class_names(training, target) if target.kind in ("class", "tags") else [""]
        self.training_scores = [objective.ScoreModel(training, target, label) for label in names]
        self.s, self.unit = self.training_scores[0].s, self.training_scores[0].unit
        self.means = np.array([score.mean for score in self.training_scores])
        self.training_free_values, self.trend = scores - trend, self.means
        self.variable = cp.Variable(len(names))
        self.f = self.means + self.s * self.variable
        self.is_reached = np.zeros(len(names), bool)
        self.low, self.high = np.full(len(names), -np.inf), np.full(len(names), np.inf)
        with freeze_statistics(training):
            if target.linear:
                design = matrices.build_design_matrix(extended, target.linear.columns)
                slopes = np.linalg.lstsq(design[:-1], trend.T - trend.mean(axis=1), rcond=1e-10)[0]
                self.trend = design[-1] @ slopes + trend.mean(axis=1)
            terms = [
                *map(self.build_fit_cost, target.fits),
                *map(self.build_smooth_cost, target.smooths),
                *(
                    self.build_rule_cost(k, rule)
                    for k, score in enumerate(self.training_scores)
                    for rule in score.rules
                ),
            ]
        self.cost = sum(terms) + self.build_centering_cost()
        self.uses_simplex = False
        if names[0] and target.fits[0].loss != "logistic" and (not target.linear or target.linear.free):
            active_rules = [
                [rule for rule in score.rules if rule.hard or rule.weight] for score in self.training_scores
            ]
            self.uses_simplex = target.kind == "class" and len(names) != 2 and any(active_rules)
            for k, rules in enumerate(active_rules):
                if self.uses_simplex or any(rule.margin or rule.slope for rule in rules):
                    self.low[k], self.high[k] = max(self.low[k], 0), min(self.high[k], 1)
        for bound in target.bounds:
            if isinstance(bound, RowBound) and training.row_count in matrices.select_rows(extended, bound.where):
                low, high = (objective.resolve_values(extended, side)[-1] for side in (bound.low, bound.high))
                low, high = np.log([low, high]) if target.kind == "log" else (low, high)
                self.low, self.high = np.fmax(self.low, low), np.fmin(self.high, high)

    def build_fit_cost(self, fit):
        labels = np.array(
            [objective.get_labels(self.extended, self.target, fit, score.label) for score in self.training_scores]
        )
        known, y = ~np.isnan(labels[:, -1]), np.nan_to_num(labels[:, -1])
        if self.target.kind == "class":
            known &= y.any()
        counts = 1 if self.training.paper else (~np.isnan(labels[:, :-1])).sum(axis=1).clip(1)
        weights = fit.weight * known / counts
        self.is_reached |= known
        if fit.loss != "logistic":
            return weights @ (cp.square if fit.loss == "squared" else cp.abs)((self.f - y) / self.unit)
        normalizer = (
            weights[0] * cp.log_sum_exp(self.f) if self.target.kind == "class" else weights @ cp.logistic(self.f)
        )
        return normalizer - (weights * y) @ self.f

    def build_smooth_cost(self, smooth):
        cost = 0
        for graph in smooth.graphs:
            training_weights = matrices.build_affinity(self.training, graph, smooth.kernel)
            query_affinities, degrees = (
                matrices.build_affinity(self.extended, graph, smooth.kernel)[-1, :-1],
                training_weights.sum(axis=1),
            )
            if not (degrees.any() and query_affinities.any()):
                continue
            self.is_reached |= [query_affinities @ ~score.find_unreached_rows() > 0 for score in self.training_scores]
            query, training = self.f - self.trend, self.training_free_values
            if smooth.normalized:
                if self.training.paper and not self.target.linear:
                    query, training = self.f, self.scores
                reference_degree = 1 if self.training.paper else degrees.mean()
                query = query * np.sqrt(reference_degree / query_affinities.sum())
                training = training * np.sqrt(reference_degree / np.where(degrees > 0, degrees, degrees.mean()))
            weight = 1 / self.unit**2 / (1 if self.training.paper else training_weights.sum() / 2)
            if len(smooth.graphs) > 1:  # the derivative of the square root at the training solution
                term = weight * (training_weights * (training[:, :, None] - training[:, None]) ** 2).sum() / 2
                weight /= 2 * np.sqrt(term + 1e-16)
            cost += (
                smooth.weight
                * weight
                * sum(query_affinities @ cp.square(query[k] - training[k]) for k in range(len(training)))
            )
        return cost

    def build_rule_cost(self, k, rule):
        cost = 0
        weights, margins = (
            matrices.compute_pair_weights(self.extended, rule),
            np.nan_to_num(matrices.compute_margins(self.extended, rule)[-1, :-1]),
        )
        training_weights, training = matrices.compute_pair_weights(self.training, rule), self.scores[k]
        for pair_weights, sign in ((weights[-1, :-1], 1), (weights[:-1, -1], -1)):
            if rule.hard:
                gaps = -margins if rule.head == "=" else margins
                is_lower_limit = (rule.head[0] == ">") == (sign > 0)
                if is_lower_limit or rule.head == "=":
                    self.low[k] = (training + gaps).max(where=pair_weights > 0, initial=self.low[k])
                if not is_lower_limit or rule.head == "=":
                    self.high[k] = (training - gaps).min(where=pair_weights > 0, initial=self.high[k])
            elif training_weights.any():
                violation = cp.pos(
                    objective.compute_violation(rule.head, *(self.f[k], training)[::sign], margins, cp.abs) / self.unit
                )
                total = np.count_nonzero(training_weights) if self.training.paper else training_weights.sum()
                cost += rule.weight / total * pair_weights @ (cp.square(violation) if rule.squared else violation)
        return cost

    def build_centering_cost(self):
        if self.target.linear:
            return cp.sum_squares((self.f - self.trend) / self.s) / self.training.row_count
        weight = (
            self.s**2 * sum(fit.weight for fit in self.target.fits)
            if self.training.paper
            else 1 / self.training.row_count
        )
        anchored = ~self.is_reached | (self.target.fits[0].loss == "logistic")
        return objective.ANCHOR_WEIGHT * weight * (anchored @ cp.square(self.variable))

    def is_feasible(self):
        is_sum_feasible = not self.uses_simplex or self.low.sum() - 2e-9 <= 1 <= self.high.sum() + 2e-9
        return is_sum_feasible and (self.low <= self.high + 2e-9 * self.s).all()

    def evaluate_cost(self, scores):
        self.variable.value = (scores - self.means) / self.s
        return float(self.cost.value)

    def solve_reference(self):
        if self.target.linear and not self.target.linear.free:
            return self.trend
        low, high = ((limit - self.means) / self.s for limit in (np.minimum(self.low, self.high), self.high))
        limits = [self.variable[k] >= x for k, x in enumerate(low) if np.isfinite(x)]
        limits += [self.variable[k] <= x for k, x in enumerate(high) if np.isfinite(x)]
        limits += [cp.sum(self.f) == 1] * self.uses_simplex
        cost_scale = max(abs(self.evaluate_cost(self.means + self.s * step)) for step in (-1, 1))
        objective.minimize_cost(self.cost / cost_scale, limits)
        return self.f.value.clip(self.low, self.high)
