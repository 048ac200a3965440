"""How far each row's rank moves when the weights are multiplied by random factors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from math import log
from numbers import Integral, Real
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pohlang.check import typed_ast
from pohlang.check.named_weights import get_weighted_statements, replace_weights
from pohlang.compile.context import CompilationContext
from pohlang.errors import LimitError, ModelError, PohWarning, UsageError
from pohlang.numerics.types import Floats, Ints
from pohlang.results.driver import solve_model
from pohlang.results.model_solution import ModelSolution
from pohlang.results.output_columns import build_output_table
from pohlang.results.solved_target import SolvedTarget
from pohlang.weights.validation_loss import SEARCH_SETTINGS

MIN_DRAW_COUNT, MAX_DRAW_COUNT = 2, 10_000
MAX_FACTOR = 1_000
MAX_RANK_COUNT = 250_000_000  # draws × rows × targets, at 4 bytes each
_TAIL_PROBABILITY = 0.05
_PATH_LENGTH = 25  # independent of the thread count, so that the result is too
_DRAW_TOLERANCE = 1e-4
_ANCHORED_DRAW_TOLERANCE = 1e-7  # rows that only the anchor holds have a thousandth of a label's weight in the gap
_TIE_TOLERANCE = 1e-4  # in the labels' standard deviations
_CHUNK_ROW_COUNT = 16_384


class DrawContext(NamedTuple):
    """What every path of draws shares. It can be pickled."""

    context: CompilationContext
    tie_groups: Mapping[str, Ints]  # by target: the index of each row's distinct value under the model's weights
    tolerance: float


class PathResult(NamedTuple):
    ranks: dict[str, Ints]  # by target: draws × rows
    iteration_count: int


type DrawPath = Sequence[dict[str, float]]  # the weights of consecutive solves, by name
type PathRunner = Callable[
    [str, Callable[[DrawContext, DrawPath], PathResult], DrawContext, Sequence[DrawPath]], list[PathResult]
]


@dataclass(frozen=True, eq=False)
class RankSensitivity:
    """Of one target. Rank 1 is the highest value, and tied rows share their best rank."""

    ranks: Ints
    lower_ranks: Ints
    upper_ranks: Ints
    weights: dict[str, float]
    influences: dict[str, float]  # the RMS change in rank when that weight alone is multiplied by the factor

    def build_summary(self) -> dict[str, Any]:
        influences = dict(sorted(self.influences.items(), key=lambda item: -item[1]))
        widths = self.upper_ranks - self.lower_ranks
        return {
            "most_influential": next(iter(influences)) if any(influences.values()) else None,
            "influence": influences,
            "median_width": float(np.median(widths)),
            "max_width": int(widths.max()),
        }


@dataclass(frozen=True, eq=False, repr=False)
class SensitivityResult:
    context: CompilationContext
    targets: Mapping[str, RankSensitivity]
    factor: float
    draws: int
    warnings: Sequence[PohWarning]
    rounds: int  # solver iterations, over all draws
    seconds: float

    @cached_property
    def table(self) -> pa.Table:
        """The id column and each target's rank with its 90% interval, in input order."""
        columns_by_target = {
            name: {
                f"{name}_rank": target.ranks,
                f"{name}_rank_lower90": target.lower_ranks,
                f"{name}_rank_upper90": target.upper_ranks,
            }
            for name, target in self.targets.items()
        }
        return build_output_table(self.context.dataset, columns_by_target)

    def summary(self) -> dict[str, Any]:
        """Return everything except the ranks, as JSON-serializable data."""
        return {
            "rows": len(self.context.dataset),
            "factor": self.factor,
            "draws": self.draws,
            "weights": {name: weight for target in self.targets.values() for name, weight in target.weights.items()},
            "targets": {name: target.build_summary() for name, target in self.targets.items()},
            "rounds": self.rounds,
            "seconds": self.seconds,
            "warnings": [warning.message for warning in self.warnings],
        }


def _get_varied_weights(target: typed_ast.TargetDefinition) -> dict[str, float]:
    """A target's only fit is the unit in which its other weights are measured, so it is not varied."""
    has_several_fits = sum(fit.weight > 0 for fit in target.fits) > 1
    return {
        name: statement.weight
        for name, statement in get_weighted_statements(target).items()
        if statement.weight > 0 and (has_several_fits or not isinstance(statement, typed_ast.FitStatement))
    }


def _get_numeric_targets(model: typed_ast.CheckedModel) -> dict[str, typed_ast.TargetDefinition]:
    return {name: target for name, target in model.targets.items() if target.kind in ("number", "log")}


def validate_sensitivity_request(context: CompilationContext, factor: float, draws: int) -> None:
    """Raise the errors that need no solve."""
    if not (isinstance(factor, Real) and 1 <= factor <= MAX_FACTOR):
        hint = "2 multiplies each weight by a number between 1/2 and 2"
        raise UsageError(f"factor must be a number from 1 to {MAX_FACTOR:,}, not {factor!r}", hint=hint)
    if not (isinstance(draws, Integral) and MIN_DRAW_COUNT <= draws <= MAX_DRAW_COUNT):
        raise UsageError(f"draws must be an integer from {MIN_DRAW_COUNT} to {MAX_DRAW_COUNT:,}, not {draws!r}")
    if not (targets := _get_numeric_targets(context.model)):
        span = next((target.span for target in context.model.targets.values()), None)
        message = "sensitivity ranks the rows by a numeric target, and the model has none"
        raise ModelError(message, span, "classes, tags and factors have no ranks: declare one with `fit score to COL`")
    if not any(map(_get_varied_weights, targets.values())):
        raise ModelError(
            f"the ranks of {', '.join(targets)} depend on no weight",
            next(iter(targets.values())).span,
            "sensitivity varies the weights of soft rules, of `smooth`, and of a target's fits if it has several",
        )
    if (rank_count := draws * len(context.dataset) * len(targets)) > MAX_RANK_COUNT:
        message = f"{draws:,} draws would give {rank_count:,} ranks, and the limit is {MAX_RANK_COUNT:,}"
        raise LimitError(message, hint="use fewer draws")


def _rank_descending(values: Floats) -> Ints:
    _, value_indices, counts = np.unique(-values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts + 1).astype(np.int32)[value_indices]


def _rank_draw(solved: SolvedTarget, tie_groups: Ints) -> Ints:
    """Rows of one of `tie_groups` stay tied if they differ by no more than the solver's error."""
    scores = solved.scores[0]
    minima, maxima = np.full((2, tie_groups.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(minima, tie_groups, scores)
    np.maximum.at(maxima, tie_groups, scores)
    is_tied = maxima - minima <= _TIE_TOLERANCE * solved.compiled.scaler.scale
    return _rank_descending(np.where(is_tied[tie_groups], maxima[tie_groups], scores))


def _solve_path(draw_context: DrawContext, path: DrawPath) -> PathResult:
    """Solve each draw of `path`, warm-started from the previous one."""
    context, tie_groups, tolerance = draw_context
    ranks: dict[str, Ints] = {name: np.empty((len(path), len(context.dataset)), np.int32) for name in tie_groups}
    solution, iteration_count = None, 0
    for draw_index, weights in enumerate(path):
        solution = solve_model(
            context.replace_model(replace_weights(context.model, weights)),
            tolerance=tolerance,
            target_names=tie_groups,
            warm_start=solution,
            resumable=True,
            settings=SEARCH_SETTINGS,
        )
        for name, groups in tie_groups.items():
            ranks[name][draw_index] = _rank_draw(solution.targets[name], groups)
            iteration_count += solution.targets[name].result.iteration_count
    return PathResult(ranks, iteration_count)


def _sample_exponents(draw_count: int, weight_count: int, seed: int) -> Floats:
    """Return a Latin hypercube sample of [-1, 1], draws × weights, in the order of a nearest-neighbor tour."""
    generator = np.random.default_rng(seed)
    strata = generator.permuted(np.tile(np.arange(draw_count)[:, None], weight_count), axis=0)
    exponents = 2 * (strata + generator.random(strata.shape)) / draw_count - 1
    previous = np.full(weight_count, -1.0)
    for index in range(draw_count):
        nearest = index + int(np.argmin(((exponents[index:] - previous) ** 2).sum(axis=1)))
        exponents[[index, nearest]] = exponents[[nearest, index]]
        previous = exponents[index]
    return exponents


def _summarize_draws(
    ranks: Ints, path_ranks: Sequence[Ints], weights: dict[str, float], exponents: Floats
) -> RankSensitivity:
    """Regress each row's rank on `exponents`, which has one column for each of `weights`."""
    regression_matrix = np.linalg.pinv(exponents - exponents.mean(axis=0))
    tail_count = int(_TAIL_PROBABILITY * (len(exponents) - 1))
    lower_ranks, upper_ranks, squared_slopes = ranks.copy(), ranks.copy(), np.zeros(len(weights))
    for start in range(0, len(ranks), _CHUNK_ROW_COUNT):
        rows = slice(start, start + _CHUNK_ROW_COUNT)
        draws = np.vstack([draw_ranks[:, rows] for draw_ranks in path_ranks])
        squared_slopes += ((regression_matrix @ (draws - draws[0])) ** 2).sum(axis=1)
        draws.sort(axis=0)
        lower_ranks[rows] = np.minimum(draws[tail_count], ranks[rows])
        upper_ranks[rows] = np.maximum(draws[-1 - tail_count], ranks[rows])
    influences = dict(zip(weights, np.sqrt(squared_slopes / len(ranks)).tolist(), strict=True))
    return RankSensitivity(ranks, lower_ranks, upper_ranks, weights, influences)


def _choose_draw_tolerance(solution: ModelSolution) -> float:
    has_anchored_rows = any(solved.compiled.unreached.any() for solved in solution.targets.values())
    return _ANCHORED_DRAW_TOLERANCE if has_anchored_rows else _DRAW_TOLERANCE


def compute_sensitivity(
    context: CompilationContext, factor: float, draws: int, run_paths: PathRunner
) -> SensitivityResult:
    """Solve the numeric targets `draws` times, with each weight multiplied by a log-uniform number within `factor`."""
    start_time, targets = perf_counter(), _get_numeric_targets(context.model)
    solution = solve_model(context, target_names=targets)
    weights_by_target = {name: _get_varied_weights(target) for name, target in targets.items()}
    weights = {name: weight for varied in weights_by_target.values() for name, weight in varied.items()}
    exponents = _sample_exponents(draws, len(weights), context.seed)
    drawn_weights = np.array(list(weights.values())) * np.exp(log(factor) * exponents)
    paths = list(batched((dict(zip(weights, row, strict=True)) for row in drawn_weights), _PATH_LENGTH, strict=False))
    tie_groups = {name: np.unique(solution.targets[name].values, return_inverse=True)[1] for name in targets}
    draw_context = DrawContext(context, tie_groups, _choose_draw_tolerance(solution))
    results = run_paths("Varying the weights", _solve_path, draw_context, paths) if factor > 1 and weights else []
    sensitivities = {}
    for name, varied in weights_by_target.items():
        ranks = _rank_descending(solution.targets[name].values)
        path_ranks = [result.ranks[name] for result in results] or [np.broadcast_to(ranks, (draws, len(ranks)))]
        columns = [index for index, weight_name in enumerate(weights) if weight_name in varied]
        sensitivities[name] = _summarize_draws(ranks, path_ranks, varied, exponents[:, columns])
    warnings = solution.warnings + [
        PohWarning(f"`{name}` is not numeric, so it has no ranks and is left out", target.span)
        for name, target in context.model.targets.items()
        if name not in targets
    ]
    iteration_count = sum(result.iteration_count for result in results)
    return SensitivityResult(
        context, sensitivities, float(factor), int(draws), warnings, iteration_count, perf_counter() - start_time
    )
