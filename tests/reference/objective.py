"""A target's problem over enumerated pairs: its optimum, its objective at given values, and its rules' counts."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product

import cvxpy as cp
import numpy as np
from scipy.special import expit, softmax

from tests.reference import matrices
from tests.reference.description import RowBound
from tests.reference.outliers import drop_outliers

ANCHOR_WEIGHT = 0.001


def compute_violation(head, first, second, margin, absolute=np.abs):
    """Return the signed violation of `head` for each pair, which is at most 0 where the pair satisfies it."""
    if head == "=":
        return absolute(first - second) - margin
    return (second - first if head[0] == ">" else first - second) + margin


def count_pairs(model, rule, values, tolerance=0.0):
    """Count the pairs at `values`, on the rule's scale. A pair is broken if its violation exceeds `tolerance`."""
    pair_weights, margins = matrices.build_partial_incidence(model, rule.body), matrices.compute_margins(model, rule)
    totals = dict.fromkeys(("pairs", "held", "tied", "broken", "reversed"), 0.0)
    for i, j in zip(*np.nonzero(pair_weights), strict=True):
        broken = compute_violation(rule.head, values[i], values[j], margins[i, j]) > (
            tolerance if rule.margin or rule.slope else 0
        )
        totals["pairs"] += pair_weights[i, j]
        totals["broken" if broken else "tied" if values[i] == values[j] else "held"] += pair_weights[i, j]
        if broken and rule.head != "=" and compute_violation(rule.head, values[i], values[j], 0) > 0:
            totals["reversed"] += pair_weights[i, j]
    return totals


def get_class_names(model, target):
    names = {
        part.lstrip("?") for fit in target.fits for cell in model.table[fit.to] if cell for part in cell.split("|")
    }
    return sorted(names - {"-"})


def get_labels(model, target, fit, label):
    """Return one fit's labels on the target's scale, with NaN where there is none."""
    if label:
        parts = [cell.split("|") if cell else [f"?{label}"] for cell in model.table[fit.to]]
        return np.array([np.nan if f"?{label}" in part else label in part for part in parts], float)
    values = resolve_values(model, fit.to)
    return np.log(values) if target.kind == "log" else values


def resolve_values(model, source):
    return np.array(model.table[source] if isinstance(source, str) else [source] * model.row_count, float)


def get_rules_on_score(model, target, label):
    """Where a probability falls with the other classes' scores, half of a rule's weight orders those the other way."""
    is_logistic = target.fits[0].loss == "logistic"
    class_count = len(get_class_names(model, target)) if target.kind == "class" else 0
    is_mirrored = class_count == 2 or (is_logistic and class_count > 2)
    for rule in target.rules:
        if is_logistic:
            factor = 2 if is_mirrored else 4
            rule = replace(rule, margin=rule.margin and factor * rule.margin, slope=rule.slope and factor * rule.slope)
        if rule.label == label:
            yield replace(rule, weight=rule.weight / 2) if is_mirrored else rule
        elif is_mirrored:
            reversed_head = rule.head.translate(str.maketrans("<>", "><"))
            yield replace(rule, head=reversed_head, weight=rule.weight / 2 / (class_count - 1))


class ScoreModel:
    """One value per row, f: a numeric target, or a class's or tag's score. Its variables are in units of s."""

    def __init__(self, model, target, label=""):
        self.model, self.target, self.label = model, target, label
        self.labels = [get_labels(model, target, fit, label) for fit in target.fits]
        column_labels = [y for fit, y in zip(target.fits, self.labels, strict=True) if isinstance(fit.to, str)]
        pooled = np.concatenate(column_labels or self.labels)
        pooled = pooled[~np.isnan(pooled)]
        if column_labels and not label:
            pooled = np.array(drop_outliers(pooled, target.kind == "log"))
        self.mean, self.s = pooled.mean(), 1 if label or not column_labels or np.ptp(pooled) == 0 else pooled.std()
        if target.fits[0].loss == "logistic":
            self.mean = 0  # scores are logits, whose neutral value is not a frequency
        self.unit = 1 if model.paper else self.s

        self.free = cp.Variable(model.row_count)
        self.f = self.mean + self.s * self.free
        self.smoothed, self.fitted = self.f, [self.f]
        if target.linear:
            self.design = matrices.build_design_matrix(model, target.linear.columns)
            self.coefficients, self.intercept = cp.Variable(self.design.shape[1]), cp.Variable()
            linear_prediction = self.mean + self.s * (self.design @ self.coefficients + self.intercept)
            self.f = linear_prediction + self.s * self.free if target.linear.free else linear_prediction
            self.smoothed, self.fitted = (
                (self.s * self.free, [linear_prediction, self.f])
                if target.linear.free
                else (linear_prediction, [linear_prediction])
            )
        self.rules = list(get_rules_on_score(model, target, label))

    def build_cost(self):
        """Return the sum of the terms that involve only this score."""
        terms = [
            self.build_fit_cost(fit, y, f)
            for fit, y in zip(self.target.fits, self.labels, strict=True)
            for f in self.fitted
        ]
        terms += [self.build_rule_cost(rule) for rule in self.rules if not rule.hard]
        return sum(terms) + (self.build_penalty() if self.target.linear else self.build_anchor_cost())

    def build_fit_cost(self, fit, y, f):
        labeled_rows = np.flatnonzero(~np.isnan(y))
        errors = (f[labeled_rows] - y[labeled_rows]) / self.unit
        if fit.loss == "logistic" and self.target.kind == "class":
            total = -y[labeled_rows] @ f[labeled_rows]  # `ReferenceProblem` adds the softmax normalizer
        elif fit.loss == "logistic":
            total = cp.sum(cp.logistic(f[labeled_rows])) - y[labeled_rows] @ f[labeled_rows]
        elif fit.row_weight:
            weights = resolve_values(self.model, fit.row_weight)[labeled_rows]
            total = weights / weights.mean() @ (cp.square(errors) if fit.loss == "squared" else cp.abs(errors))
        else:
            total = cp.sum_squares(errors) if fit.loss == "squared" else cp.norm1(errors)
        return fit.weight * total / (1 if self.model.paper else len(labeled_rows))

    def build_smoothing_differences(self, smooth, graph):
        """Return the vector whose squared norm is the smoothing term at weight 1."""
        affinity = matrices.build_affinity(self.model, graph, smooth.kernel)
        i, j = np.nonzero(np.triu(affinity))
        if not len(i):
            return cp.Constant(np.zeros(1))
        f, degrees = self.smoothed, affinity.sum(axis=1)
        if smooth.normalized:
            if not self.model.paper:
                center = 0 if self.target.linear and self.target.linear.free else self.mean
                f, degrees = f - center, degrees / degrees.mean()
            f = f / np.sqrt(np.where(degrees > 0, degrees, 1))
        pair_weights = affinity[i, j] / (1 if self.model.paper else affinity[i, j].sum())
        return cp.multiply(np.sqrt(pair_weights) / self.unit, f[i] - f[j])

    def build_pair_violations(self, rule):
        """Return the weights and signed violations of the pairs of `rule`."""
        weights = matrices.compute_pair_weights(self.model, rule)
        i, j = np.nonzero(weights)
        if not len(i):
            return np.ones(1), cp.Constant(np.zeros(1))
        return weights[i, j], compute_violation(
            rule.head, self.f[i], self.f[j], matrices.compute_margins(self.model, rule)[i, j], cp.abs
        )

    def build_rule_cost(self, rule):
        weights, violations = self.build_pair_violations(rule)
        costs = cp.pos(violations / self.unit)
        total = weights @ (cp.square(costs) if rule.squared else costs)
        return rule.weight * total / (len(weights) if self.model.paper else weights.sum())

    def build_penalty(self):
        free = cp.sum_squares(self.free) / self.model.row_count if self.target.linear.free else 0
        return self.target.linear.penalty * cp.sum_squares(self.coefficients) + free

    def find_unreached_rows(self):
        reached = np.any([~np.isnan(y) for y in self.labels], axis=0)
        adjacency = np.eye(self.model.row_count, dtype=bool)
        for smooth in self.target.smooths:
            for graph in smooth.graphs:
                adjacency |= matrices.build_affinity(self.model, graph, smooth.kernel) > 0
        for _ in range(self.model.row_count):
            reached = adjacency @ reached
        return ~reached

    def build_anchor_cost(self):
        total = (
            ANCHOR_WEIGHT * cp.sum_squares(cp.multiply(self.find_unreached_rows(), self.free)) / self.model.row_count
        )
        weight = sum(fit.weight for fit in self.target.fits)
        return total * (self.model.row_count * self.s**2 * weight if self.model.paper else 1)

    def build_constraint_violations(self):
        """Return the expressions, in units of s, that hard rules and bounds constrain to be at most 0."""
        violations = [self.build_pair_violations(rule)[1] for rule in self.rules if rule.hard]
        for bound in self.target.bounds:
            rows = matrices.select_rows(self.model, bound.where)
            violations += (
                self.iter_row_bound_violations(bound, rows)
                if isinstance(bound, RowBound)
                else self.iter_sum_bound_violations(bound, rows)
            )
        return [violation / self.s for violation in violations if not violation.is_constant()]

    def iter_row_bound_violations(self, bound, rows):
        for sign, source in ((-1, bound.low), (1, bound.high)):
            limits = resolve_values(self.model, source)
            limits = np.log(limits) if self.target.kind == "log" else limits
            if bounded_rows := [row for row in rows if not np.isnan(limits[row])]:
                yield sign * (self.f[bounded_rows] - limits[bounded_rows])

    def iter_sum_bound_violations(self, bound, rows):
        subtracted = resolve_values(self.model, bound.minus or 0)
        for group in matrices.group_rows(self.model, [bound.per]):
            if summed_rows := [row for row in group if row in rows and not np.isnan(subtracted[row])]:
                if self.target.kind == "log":  # a total is in the column's units, and s is not
                    values = cp.exp(self.f[summed_rows] - self.mean)
                    yield cp.sum(values) - (bound.limit + subtracted[summed_rows].sum()) / np.exp(self.mean)
                    continue
                violation = cp.sum(self.f[summed_rows] - subtracted[summed_rows]) - bound.limit
                yield violation if bound.side == "most" else -violation

    def assign_values(self, values, cost):
        """Set the variables so that f equals `values` at the minimum `cost`."""
        linear, scaled = self.target.linear, (values - self.mean) / self.s
        if not linear:
            self.free.value = scaled
        elif linear.free:
            linear_prediction = self.design @ self.coefficients + self.intercept
            minimize_cost(cost, [linear_prediction + self.free == scaled])
            self.free.value = scaled - linear_prediction.value
        else:  # the columns are centered, and the minimum-norm coefficients have the lowest penalty
            self.intercept.value = scaled.mean()
            self.coefficients.value = np.linalg.lstsq(self.design, scaled - scaled.mean(), rcond=1e-10)[0]


@dataclass(frozen=True)
class Optimum:
    objective: float
    values: dict  # as written out, by column name


class ReferenceProblem:
    """One target's problem."""

    def __init__(self, model, target):
        self.target = target
        names = get_class_names(model, target) if target.kind in ("class", "tags") else [""]
        self.scores = [ScoreModel(model, target, label) for label in names]
        self.cost = sum(score.build_cost() for score in self.scores)
        self.violations = [violation for score in self.scores for violation in score.build_constraint_violations()]
        self.violations += self.get_probability_excesses()
        for smooth in target.smooths:
            views = [
                cp.hstack([score.build_smoothing_differences(smooth, graph) for score in self.scores])
                for graph in smooth.graphs
            ]
            self.cost += smooth.weight * (cp.sum_squares(views[0]) if len(views) == 1 else sum(map(cp.norm2, views)))
        for fit_index, fit in enumerate(target.fits):
            if fit.loss == "logistic" and target.kind == "class":
                labeled_rows = np.flatnonzero(~np.isnan(self.scores[0].labels[fit_index]))
                for scores in zip(*(score.fitted for score in self.scores), strict=True):
                    normalizers = cp.log_sum_exp(cp.vstack([f[labeled_rows] for f in scores]), axis=0)
                    self.cost += fit.weight * cp.sum(normalizers) / (1 if model.paper else len(labeled_rows))

    def get_probability_excesses(self):
        """Under rules, scores that can move row by row and are not logits must be probabilities."""
        target = self.target
        has_free_part = not target.linear or target.linear.free
        if not self.scores[0].label or target.fits[0].loss == "logistic" or not has_free_part:
            return []
        if target.kind == "class" and len(self.scores) != 2 and any(rule.hard or rule.weight for rule in target.rules):
            total = sum(score.f for score in self.scores)
            return [total - 1, 1 - total, *(-score.f for score in self.scores)]
        bounded_scores = [
            score
            for score in self.scores
            if any((rule.margin or rule.slope) and (rule.hard or rule.weight) for rule in score.rules)
        ]
        return [violation for score in bounded_scores for violation in (-score.f, score.f - 1)]

    def solve(self):
        """Return the optimum, or None if the hard rules and bounds are infeasible."""
        max_violation = cp.Variable(nonneg=True)
        if (
            self.violations
            and minimize_cost(max_violation, [violation <= max_violation for violation in self.violations]) > 1e-6
        ):
            return None
        objective = minimize_cost(self.cost, [violation <= 0 for violation in self.violations])
        return Optimum(objective, self.to_output_columns(np.array([score.f.value for score in self.scores])))

    def to_output_columns(self, scores):
        name, kind = self.target.name, self.target.kind
        if kind in ("number", "log"):
            return {name: np.exp(scores[0]) if kind == "log" else scores[0]}
        if self.target.fits[0].loss == "logistic":
            probabilities = softmax(scores, axis=0) if kind == "class" else expit(scores)
        else:
            if kind == "class" and len(scores) == 2:
                scores = scores + (1 - scores.sum(axis=0)) / 2
            probabilities = scores.clip(0, 1)
            probabilities /= probabilities.sum(axis=0) if kind == "class" else 1
        return {f"{name}[{score.label}]": row for score, row in zip(self.scores, probabilities, strict=True)}

    def evaluate_values(self, values):
        """Return a numeric target's objective at `values`, and the maximum constraint violation in units of s."""
        (score,) = self.scores
        score.assign_values(values, self.cost)
        assert np.allclose(score.f.value, values, rtol=1e-12, atol=1e-7 * score.s), "the predictor cannot give these"
        return float(self.cost.value), max((np.max(violation.value) for violation in self.violations), default=0.0)


def minimize_cost(cost, constraints):
    """Return the optimal value of a feasible problem, and leave the variables at the optimum.

    Clarabel can stop early on a cost far from 1, or on one that is heavily rescaled, so the better result is kept.
    """
    initial_estimate = next(_iter_solutions(cost, constraints, product([1e-7], (1, 1e3, 1e6, 1e9))))[0]
    attempts = [product((1e-10, 1e-9, 1e-8, 1e-7), [divisor]) for divisor in (max(initial_estimate, 1e-3), 1)]
    solutions = [
        candidate for attempt in attempts for candidate in islice(_iter_solutions(cost, constraints, attempt), 1)
    ]
    value, variables = min(solutions, key=lambda solution: solution[0])
    for variable, variable_value in variables:
        variable.save_value(variable_value)
    return value


def _iter_solutions(cost, constraints, attempts):
    """Yield the optimum and the variables' values for each (tolerance, cost divisor) that Clarabel solves."""
    for tolerance, divisor in attempts:
        problem = cp.Problem(cp.Minimize(cost / divisor), constraints)
        with suppress(cp.SolverError):
            problem.solve(cp.CLARABEL, tol_gap_abs=tolerance, tol_gap_rel=tolerance, tol_feas=tolerance)
        if problem.status == cp.OPTIMAL:
            yield problem.value * divisor, [(variable, variable.value) for variable in problem.variables()]
