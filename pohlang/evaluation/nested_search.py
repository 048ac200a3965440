"""Nested cross-validation: each fold is scored under the setting that was selected without it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from pohlang import syntax
from pohlang.errors import ConvergenceError, DataError, InfeasibleError, PohError, PohWarning
from pohlang.evaluation.cross_validation import build_undefined_metric_error, cross_validate
from pohlang.evaluation.executors import Executor
from pohlang.evaluation.experiment import Experiment, FoldSet
from pohlang.evaluation.metrics import compute_metric, convert_to_loss
from pohlang.evaluation.parameter_grid import partition_warm_start_paths
from pohlang.evaluation.results import Candidate, Score, Setting, TuningResult, format_setting
from pohlang.runtime import progress

_MAX_FOLD_GROUP_COUNT = 5  # a group shares one selection, so the search is not quadratic in the number of folds
_INNER_FOLD_COUNT = 3  # used when one or two outer folds leave no others to validate on


class _InnerSplit(NamedTuple):
    """The first metric is computed on `validation_folds`, with those and `test_folds` masked."""

    task_index: int
    validation_folds: FoldSet
    test_folds: FoldSet = frozenset()


class _WarmStartPath(NamedTuple):
    """Solves that each start from the previous one. All mask the same labels, so none can leak to the next."""

    candidate_indices: tuple[int, ...]
    held_out: FoldSet
    splits: tuple[_InnerSplit, ...]


class _SearchResult(NamedTuple):
    scores: dict[int, list[float | None] | PohError]  # by candidate index: a score for each split, or the failure
    iteration_count: int
    solve_count: int


def run_nested_search(
    parsed: syntax.ParsedModel, experiment: Experiment, settings: Sequence[Setting], executor: Executor
) -> TuningResult:
    """`settings` holds the params of each of the experiment's candidates."""
    start_time, primary_task = perf_counter(), experiment.tasks[0]
    metric = primary_task.statement.metrics[0]
    experiment, validation_index = _add_validation_task(experiment)
    outer_splits = tuple(_InnerSplit(0, frozenset({(0, fold)})) for fold in range(len(primary_task.folds)))
    inner_splits = {
        fold_key: tuple(_generate_inner_splits(test_folds, validation_index, experiment))
        for task_index in range(len(experiment.reported_tasks))
        for test_folds in _group_folds(experiment, task_index)
        for fold_key in test_folds
    }
    paths = _plan_paths(experiment, [outer_splits, *inner_splits.values()])
    search_results = experiment.run_jobs("Tuning", _run_path, paths, executor)

    scores: dict[_InnerSplit, np.ndarray] = {}
    failures: dict[int, PohError] = {}
    for path, search_result in zip(paths, search_results, strict=True):
        for index, split_scores in search_result.scores.items():
            if isinstance(split_scores, PohError):
                failures.setdefault(index, split_scores)
                continue
            for split, score in zip(path.splits, split_scores, strict=True):
                scores.setdefault(split, np.full(len(settings), np.nan))[index] = np.nan if score is None else score
    if len(failures) == len(settings):
        raise failures[0]
    solved_indices = np.array([index for index in range(len(settings)) if index not in failures])

    def select_best_candidate(splits: Sequence[_InnerSplit]) -> int:
        matrix = np.array([scores[split][solved_indices] for split in splits]).reshape(-1, len(solved_indices))
        matrix = matrix[~np.isnan(matrix).any(axis=1)]
        if not len(matrix):
            raise build_undefined_metric_error(primary_task, metric)
        return int(solved_indices[np.argmin(convert_to_loss(metric, matrix.mean(axis=0)))])

    def summarize_candidate(index: int) -> Candidate:
        if index in failures:
            return Candidate(settings[index], None, failures[index].message)
        fold_scores = (float(scores[split][index]) for split in outer_splits)
        return Candidate(settings[index], Score.from_folds(None if np.isnan(score) else score for score in fold_scores))

    best_index = select_best_candidate(outer_splits)
    selections = {fold_key: select_best_candidate(splits) for fold_key, splits in inner_splits.items()}
    evaluation = cross_validate(parsed, experiment, executor, lambda task_index, fold: selections[task_index, fold])
    evaluation = replace(
        evaluation,
        warnings=[*evaluation.warnings, *_report_failures(failures, settings)],
        solves=evaluation.solves + sum(result.solve_count for result in search_results),
        rounds=evaluation.rounds + sum(result.iteration_count for result in search_results),
        seconds=perf_counter() - start_time,
    )
    return TuningResult(
        **vars(evaluation),
        subject=primary_task.statement.subject,
        metric=metric,
        best=settings[best_index],
        candidates=list(map(summarize_candidate, range(len(settings)))),
        chosen={
            task.statement.subject: [settings[selections[task_index, fold]] for fold in range(len(task.folds))]
            for task_index, task in reversed(list(enumerate(experiment.reported_tasks)))
        },
    )


def _add_validation_task(experiment: Experiment) -> tuple[Experiment, int]:
    """Return the experiment and the index of the task to validate on: the first, or a copy with more folds."""
    task = experiment.tasks[0]
    if len(task.folds) > (2 if experiment.needs_masking[0] else 1):
        return experiment, 0
    splitter = task.folds.splitter
    try:
        folds = splitter.split_randomly(_INNER_FOLD_COUNT, experiment.seed + 1)
    except DataError:
        message = f"there are too few {splitter.sample_noun}, or groups of them, to tune on some and score on others"
        raise DataError(message, task.statement.span, f"tuning needs at least {_INNER_FOLD_COUNT}") from None
    return replace(experiment, inner_cv_tasks=(replace(task, folds=folds),)), len(experiment.reported_tasks)


def _group_folds(experiment: Experiment, task_index: int) -> list[FoldSet]:
    fold_count = group_count = len(experiment.tasks[task_index].folds)
    if experiment.needs_masking[0] or task_index:
        group_count = min(fold_count, _MAX_FOLD_GROUP_COUNT)
    return [
        frozenset((task_index, fold) for fold in range(group, fold_count, group_count)) for group in range(group_count)
    ]


def _generate_inner_splits(test_folds: FoldSet, validation_index: int, experiment: Experiment) -> Iterator[_InnerSplit]:
    # One task's folds are disjoint, so if nothing is masked, its other test folds can share the same splits.
    is_same_task = all(task_index == validation_index for task_index, _ in test_folds)
    is_shareable = is_same_task and not experiment.needs_masking[validation_index]
    for validation_folds in _group_folds(experiment, validation_index):
        if validation_folds != test_folds:
            yield _InnerSplit(validation_index, validation_folds, frozenset() if is_shareable else test_folds)


def _plan_paths(experiment: Experiment, split_lists: Sequence[Sequence[_InnerSplit]]) -> list[_WarmStartPath]:
    """One solve serves all splits that mask the same folds: with folds 1 and 2 masked, each validates for the other."""
    splits_by_mask: dict[FoldSet, list[_InnerSplit]] = {}
    for split in dict.fromkeys(split for splits in split_lists for split in splits):
        held_out = experiment.select_folds_to_mask(split.validation_folds | split.test_folds)
        splits_by_mask.setdefault(held_out, []).append(split)
    return [
        _WarmStartPath(candidate_indices, held_out, tuple(splits))
        for candidate_indices in partition_warm_start_paths([candidate.model for candidate in experiment.candidates])
        for held_out, splits in splits_by_mask.items()
    ]


def _run_path(experiment: Experiment, path: _WarmStartPath) -> _SearchResult:
    task = experiment.tasks[0]
    metric = task.statement.metrics[0]
    split_samples = [
        np.flatnonzero(
            experiment.find_samples(split.validation_folds, 0) & ~experiment.find_samples(split.test_folds, 0)
        )
        for split in path.splits
    ]
    truths, all_samples = [task.truth.take(samples) for samples in split_samples], np.concatenate(split_samples)
    boundaries = np.cumsum([len(samples) for samples in split_samples[:-1]], dtype=int)
    split_indices = np.split(np.arange(len(all_samples)), boundaries)
    scores: dict[int, list[float | None] | PohError] = {}
    warm_start, iteration_count, solve_count = None, 0, len(path.candidate_indices)
    with progress.track_progress("Trying settings") as report_progress:
        for candidate_index in path.candidate_indices:
            try:
                with experiment.prefix_errors(path.held_out):
                    learning = experiment.learn_weights(experiment.candidates[candidate_index], path.held_out, 0)
                    fit = task.fit_predict(learning.context, all_samples, is_search=True, warm_start=warm_start)
            except (ConvergenceError, InfeasibleError) as error:
                scores[candidate_index] = error
                continue
            warm_start, iteration_count = fit.solution, iteration_count + fit.iteration_count + learning.iteration_count
            solve_count += learning.solve_count
            scores[candidate_index] = [
                compute_metric(metric, truth, fit.predictions.take(indices))
                for truth, indices in zip(truths, split_indices, strict=True)
            ]
            report_progress(len(scores) / len(path.candidate_indices))
    return _SearchResult(scores, iteration_count, solve_count)


def _report_failures(failures: dict[int, PohError], settings: Sequence[Setting]) -> Iterator[PohWarning]:
    if failures:
        index, error = min(failures.items())
        message = f"{len(failures):,} of the {len(settings):,} settings have no solution and are left out"
        example = f"{format_setting(settings[index])}: {error.message}"
        yield PohWarning(f"{message}, such as {example}", error.span, error.hint)
