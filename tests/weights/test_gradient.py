"""The adjoint gradient of the held-out loss, against central finite differences of full solves."""

from dataclasses import replace

import numpy as np
import pytest

import pohlang
from pohlang.check.named_weights import get_auto_statements
from pohlang.evaluation.auto_weights import build_validation_loss
from pohlang.weights.validation_loss import ValidationLoss

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

ROW_COUNT = 30
GRAPH = "edges near = nearest 4 by a, b\nsmooth t over near weight auto\n"
RULES = "a>(i,j) -> t>(i,j) weight auto\ng=(i,j) & b>(i,j) -> t>(i,j) weight auto margin 0.2\n"
CLASS_RULE = 'a>(i,j) -> t["high"]>(i,j) weight auto\n'
NUMBER = "fit t to y\n"
MODELS = {
    "smooth": NUMBER + GRAPH + RULES,
    "logarithm": "let z = exp(y)\nfit t to z as log\n" + GRAPH + RULES,
    "squared_rule": NUMBER + GRAPH + "a>(i,j) -> t>(i,j) weight auto squared\n",
    "linear_free": NUMBER + "predict t = linear(a, b) + free\n" + GRAPH + RULES,
    "linear": NUMBER + "predict t = linear(a, b, c)\n" + GRAPH,
    "hard_rule_and_bound": NUMBER + GRAPH + RULES + "g=(i,j) & c>(i,j) -> t>=(i,j) hard\nbound t at most 0.6\n",
    "views": NUMBER + "edges u = nearest 4 by a\nedges v = nearest 4 by b\nsmooth t over u, v weight auto\n",
    "rank_metric": NUMBER + RULES + "evaluate t against truth by tau\n",
    "classes": "fit t to level as class\n" + GRAPH + CLASS_RULE,
    "softmax": "fit t to level as class loss logistic\npredict t = linear(a, b) + free\n" + CLASS_RULE,
}


def generate_table(rng):
    a, b, c, noise, truth_noise = rng.normal(size=(5, ROW_COUNT))
    y = a + 0.5 * b + 0.7 * noise
    level = np.array(["low", "middle", "high"])[np.argsort(np.argsort(y)) * 3 // ROW_COUNT]
    groups = rng.integers(3, size=ROW_COUNT)
    return {"a": a, "b": b, "c": c, "g": groups, "y": y, "truth": y + truth_noise, "level": level.tolist()}


def compare_gradients(program, rng, relative_tolerance):
    context, step = program.context, 1e-4
    target = context.model.targets["t"]
    default_loss, _ = build_validation_loss(context, target, {})
    splits = [replace(split, solver_tolerance=1e-11) for split in default_loss.splits[:2]]
    weights = {name: rng.uniform(0.05, 0.4) for name in get_auto_statements(target)}

    def compute_expansion(changed_weights):
        loss = ValidationLoss("t", splits, default_loss.error_function, adjoint_tolerance=1e-10)
        return loss.compute_expansion(weights | changed_weights, {})

    def compute_value(name, log_change):
        return compute_expansion({name: weights[name] * np.exp(log_change)}).value

    gradient = compute_expansion({}).gradient
    expected = np.array([(compute_value(name, step) - compute_value(name, -step)) / (2 * step) for name in weights])
    assert abs(expected).max() > 1e-3
    np.testing.assert_allclose(gradient, expected, rtol=0, atol=relative_tolerance * abs(expected).max())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MODELS)
def test_gradient_matches_finite_differences(name, seed):
    rng = np.random.default_rng(seed)
    compare_gradients(pohlang.parse(MODELS[name]).compile(generate_table(rng)), rng, 2e-3)


@pytest.mark.parametrize("seed", range(2))
def test_comparison_gradient_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    table = generate_table(rng) | {"item": np.arange(ROW_COUNT)}
    first = rng.integers(ROW_COUNT, size=300)
    second = (first + rng.integers(1, ROW_COUNT, size=300)) % ROW_COUNT
    has_won = table["y"][first] - table["y"][second] + rng.logistic(size=300) > 0
    games = {"first": first, "second": second, "won": has_won.astype(int)}
    text = 'table "items.csv" id item\npairs games = "games.csv" (first, second)\n'
    text += "fit t to games as comparison win won = 1\n" + GRAPH + RULES
    compare_gradients(pohlang.parse(text).compile(table, data={"games": games}), rng, 2e-3)
