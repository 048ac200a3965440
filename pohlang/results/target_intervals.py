"""The prediction intervals of a solved model's rows."""

from weakref import WeakKeyDictionary

from pohlang.errors import attach_span
from pohlang.numerics.types import Floats
from pohlang.predictors.additive import AdditiveParameterization
from pohlang.results.held_out_errors import HeldOutErrors, compute_held_out_errors
from pohlang.results.interval_columns import build_interval_columns
from pohlang.results.model_solution import ModelSolution
from pohlang.results.solved_target import SolvedTarget
from pohlang.results.strength_intervals import compute_strength_intervals

_errors_by_target: WeakKeyDictionary[SolvedTarget, HeldOutErrors] = WeakKeyDictionary()


def needs_held_out_errors(solved: SolvedTarget) -> bool:
    """Return False for a target whose interval comes from a posterior, and for classes and tags."""
    predictor = solved.compiled.predictor
    is_plain_additive = isinstance(predictor, AdditiveParameterization) and predictor.is_plain
    return solved.numeric and not (solved.comparison or is_plain_additive)


def get_held_out_errors(solution: ModelSolution, name: str) -> HeldOutErrors:
    """Compute the errors once for each solved target, even if both its intervals and its saved fit need them."""
    solved = solution.targets[name]
    if solved not in _errors_by_target:
        _errors_by_target[solved] = compute_held_out_errors(solved, solution.context)
    return _errors_by_target[solved]


def compute_target_intervals(solution: ModelSolution, name: str, level: float) -> dict[str, Floats]:
    """Return the interval columns of the numeric target `name`. The first two are the lower and upper limits."""
    solved = solution.targets[name]
    if solved.comparison:
        return compute_strength_intervals(solved, level, solution.context.seed)
    predictor = solved.compiled.predictor
    if needs_held_out_errors(solved):
        half_widths = get_held_out_errors(solution, name).compute_half_widths(level, solved.compiled.unreached)
    else:
        assert isinstance(predictor, AdditiveParameterization)
        (model,) = predictor.freeze(solved.result).models
        with attach_span(solved.compiled.statement.span):
            half_widths = solved.compiled.scaler.scale * model.compute_half_widths(list(predictor.columns.T), level)
    return build_interval_columns(name, level, solved.values, half_widths, solved.compiled.scaler)


def compute_model_intervals(solution: ModelSolution, level: float | None) -> dict[str, dict[str, Floats]]:
    """Return the interval columns of each numeric target, or none if `level` is None."""
    if level is None:
        return {}
    numeric_names = [name for name, solved in solution.targets.items() if solved.numeric]
    return {name: compute_target_intervals(solution, name, level) for name in numeric_names}
