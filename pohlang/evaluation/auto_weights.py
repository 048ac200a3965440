"""Resolves `weight auto`: builds each target's validation splits, and learns its weights on them."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pohlang.check import typed_ast
from pohlang.check.links import find_linked_targets
from pohlang.check.named_weights import get_auto_statements, replace_weights
from pohlang.check.typed_ast import MAIN_TABLE
from pohlang.compile.context import CompilationContext
from pohlang.compile.labels import read_labels
from pohlang.errors import DataError, ModelError, attach_span
from pohlang.evaluation.leakage import find_columns_to_mask
from pohlang.evaluation.row_task import RowEvaluationTask
from pohlang.evaluation.splitters import FoldSplitter
from pohlang.numerics.types import Bools, Ints
from pohlang.weights.error_functions import ErrorFunction, expand_affine_error, expand_rank_error, expand_squared_error
from pohlang.weights.learning import learn_target_weights
from pohlang.weights.validation_loss import RowValidationSplit, ValidationLoss

_DEFAULT_FOLD_COUNT = 5
_MAX_FOLD_COUNT = 10  # more folds are merged, so that leave-one-out does not cost a solve per row in each step
_MIN_SAMPLE_COUNT = 3
_RANK_METRICS = ("tau", "rho", "auc")
_LABELLED_TOLERANCE = 1e-3
_UNLABELLED_TOLERANCE = 1e-4  # held-out rows without a label barely count in the gap


class LearningResult(NamedTuple):
    context: CompilationContext  # its model has the learned weights
    solve_count: int = 0
    iteration_count: int = 0


def resolve_auto_weights(
    context: CompilationContext,
    target_names: Collection[str] | None = None,
    test_samples: Mapping[str, Bools] | None = None,
) -> LearningResult:
    """Learn the `auto` weights of all targets, or of those in `target_names` and those linked to them.

    `test_samples` marks, by table name, the samples whose truth must not be read.
    """
    solve_count = iteration_count = 0
    for name, target in context.model.targets.items():
        statements = get_auto_statements(target)
        if not statements:
            continue
        linked_names = {linked.name for linked in find_linked_targets(name, context.model)}
        if target_names is not None and linked_names.isdisjoint(target_names):
            continue
        with attach_span(next(iter(statements.values())).span):
            loss, sample_count = build_validation_loss(context, target, test_samples or {})
            learned = learn_target_weights(context, loss, sample_count)
        context = context.replace_model(replace_weights(context.model, learned.weights, learned.unsupported_names))
        solve_count, iteration_count = (
            solve_count + len(loss.iteration_counts),
            iteration_count + sum(loss.iteration_counts),
        )
    return LearningResult(context, solve_count, iteration_count)


def _get_validation_statement(
    target: typed_ast.TargetDefinition, model: typed_ast.CheckedModel
) -> typed_ast.EvaluateStatement:
    subject = target.comparison.pairs if target.comparison else target.name
    if statement := next((statement for statement in model.evaluations if statement.subject == subject), None):
        return statement
    span = next(iter(get_auto_statements(target).values())).span
    if not (target.comparison or any(isinstance(fit.to, typed_ast.ColumnRef) for fit in target.fits)):
        raise ModelError(
            f"`weight auto` needs a truth to learn from, and `{target.name}` has no labels",
            span,
            f"add `evaluate {target.name} against COL by tau`, or write numbers and run `poh sensitivity`",
        )
    return typed_ast.EvaluateStatement(subject, (), span=span)


def _generate_fold_masks(
    statement: typed_ast.EvaluateStatement, splitter: FoldSplitter, context: CompilationContext
) -> Iterator[Bools]:
    """Use the statement's fold column if it leaves labels visible in every fold, and otherwise random folds."""
    is_eligible, fold_indices = splitter.is_eligible, None
    if not isinstance(statement.folds, int):
        with suppress(DataError):  # no eligible sample has a fold
            fold_indices = splitter.split(statement.folds, context.dataset, context.seed).indices
    if fold_indices is None or np.ptp(fold_indices[: len(is_eligible)][is_eligible]) == 0:
        if splitter.groups is not None and np.ptp(splitter.groups[is_eligible]) == 0:
            splitter = replace(splitter, groups=None)
        unit_count = is_eligible.sum() if splitter.groups is None else len(np.unique(splitter.groups[is_eligible]))
        fold_count = statement.folds if isinstance(statement.folds, int) else _DEFAULT_FOLD_COUNT
        fold_indices = splitter.split_randomly(min(fold_count, int(unit_count), _MAX_FOLD_COUNT), context.seed).indices
    merged_indices: Ints = np.where(fold_indices < 0, -1, fold_indices % _MAX_FOLD_COUNT)
    return (merged_indices == fold for fold in range(merged_indices.max() + 1))


def _require_samples(is_eligible: Bools, target_name: str, sample_noun: str) -> None:
    if is_eligible.sum() < _MIN_SAMPLE_COUNT:
        raise DataError(
            f"`weight auto` needs at least {_MIN_SAMPLE_COUNT} {sample_noun} to validate `{target_name}` on, "
            f"and there are {is_eligible.sum()}",
            hint="add labels, or write the weight as a number",
        )


def _build_game_loss(
    context: CompilationContext, target: typed_ast.TargetDefinition, statement: typed_ast.EvaluateStatement
) -> tuple[ValidationLoss, int]:
    """The listings of test games are already absent from the dataset of `context`."""
    from pohlang.data.game_results import read_game_results
    from pohlang.evaluation.game_task import GameEvaluationTask
    from pohlang.weights.game_split import GameValidationSplit

    assert target.comparison is not None
    dataset = context.dataset
    find_columns_to_mask(statement, context.model, dataset)  # rejects a model that reads the outcomes elsewhere
    task = GameEvaluationTask.from_statement(replace(statement, folds=1), target, dataset, context.seed)
    _require_samples(task.is_scored, target.name, "games")
    arrays = task.pairs.first, task.pairs.second, read_game_results(target.comparison, task.pairs).outcomes
    splits = [
        GameValidationSplit(
            context.replace_dataset(dataset.mask_listings(statement.subject, is_held_out)),
            _UNLABELLED_TOLERANCE / 100,  # the objective is mostly the outcomes' irreducible entropy
            *(array[is_held_out] for array in arrays),
        )
        for is_held_out in _generate_fold_masks(statement, task.folds.splitter, context)
    ]
    return ValidationLoss(target.name, splits, expand_squared_error), sum(len(split.outcomes) for split in splits)


def build_validation_loss(
    context: CompilationContext, target: typed_ast.TargetDefinition, test_samples: Mapping[str, Bools]
) -> tuple[ValidationLoss, int]:
    """Return the held-out loss of `target` without `test_samples`, and the number of samples that it scores."""
    model, dataset = context.model, context.dataset
    statement = _get_validation_statement(target, model)
    if target.comparison:
        return _build_game_loss(context, target, statement)
    task = RowEvaluationTask.from_statement(replace(statement, folds=1), model, dataset, context.seed)
    truth, splitter = task.truth, task.folds.splitter
    is_eligible = splitter.is_eligible & ~test_samples.get(MAIN_TABLE, np.False_)
    scores = truth.indicators if truth.numbers is None else truth.numbers[None]
    assert scores is not None
    if target.kind == "log":
        is_eligible &= scores[0] > 0
        scores = np.log(np.where(is_eligible, scores, 1.0))
    _require_samples(is_eligible, target.name, splitter.sample_noun)

    def build_split(split_context: CompilationContext, is_held_out: Bools, tolerance: float) -> RowValidationSplit:
        rows = np.flatnonzero(is_held_out)
        return RowValidationSplit(split_context, tolerance, rows, scores[:, rows].astype(float), truth.classes)

    if columns := find_columns_to_mask(statement, model, dataset):
        tolerance = _UNLABELLED_TOLERANCE if target.predictor.kind == "free" else _LABELLED_TOLERANCE
        splits = [
            build_split(context.replace_dataset(dataset.mask_cells(columns, is_held_out)), is_held_out, tolerance)
            for is_held_out in _generate_fold_masks(statement, replace(splitter, is_eligible=is_eligible), context)
        ]
    else:  # the model does not read the truth, so one solve serves every fold
        splits = [build_split(context, is_eligible, _choose_unmasked_tolerance(target, context))]
    is_ranking = statement.against is not None and not columns and statement.metrics[0] in _RANK_METRICS
    # The scores of a smoothed class are calibrated after the solve, which undoes their shrinkage.
    is_calibrated = target.kind == "class" and target.predictor.kind == "free" and bool(target.smooths)
    is_calibrated &= all(fit.loss == "squared" for fit in target.fits) and not model.paper_scaling
    error_function: ErrorFunction = expand_affine_error if is_ranking or is_calibrated else expand_squared_error
    if is_ranking and truth.numbers is not None:
        error_function = expand_rank_error
    loss = ValidationLoss(target.name, splits, error_function)
    return loss, sum(len(split.rows) for split in splits)


def _choose_unmasked_tolerance(target: typed_ast.TargetDefinition, context: CompilationContext) -> float:
    is_fully_labelled = not np.isnan(read_labels(target, context.dataset).by_fit).all(axis=0).any()
    return _LABELLED_TOLERANCE if is_fully_labelled or target.predictor.kind != "free" else _UNLABELLED_TOLERANCE
