"""The settings that `tune` searches, ordered so that each solve can warm-start from the previous one."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched, groupby
from math import ceil, prod

import numpy as np

from pohlang import syntax
from pohlang.check import check_model
from pohlang.check.typed_ast import CheckedModel
from pohlang.data import Dataset, build_dataset
from pohlang.errors import LimitError, ModelError, PohError, Span
from pohlang.evaluation.experiment import CandidateModel, Experiment, build_tasks, get_evaluate_statements
from pohlang.evaluation.leakage import get_truth_columns
from pohlang.evaluation.results import Setting, format_setting
from pohlang.evaluation.task import EvaluationTask
from pohlang.tables import Table

type ModelFactory = Callable[[Setting], CheckedModel]

MAX_CANDIDATE_COUNT = 5_000
_MAX_PATH_LENGTH = 32  # a longer warm-start path saves little more, and leaves other cores idle


def build_parameter_grid(
    parsed: syntax.ParsedModel, sources: Mapping[str, Table], fixed_params: Setting, seed: int
) -> tuple[list[Setting], Experiment]:
    """Return the settings to search, and an experiment with a candidate for each. `fixed_params` are not searched."""

    def check_setting(setting: Setting) -> CheckedModel:
        with _prefix_errors(setting):
            return check_model(parsed, sources, {**fixed_params, **setting})

    model = check_model(parsed, sources, fixed_params)
    tuned_params = [statement for statement in parsed.get_statements("param") if "tune" in statement.options]
    settings = _enumerate_settings(
        model, check_setting, list(fixed_params), (tuned_params or parsed.statements)[-1].span
    )
    return settings, _build_experiment(settings, check_setting, sources, seed)


def _build_experiment(
    settings: Sequence[Setting], check_setting: ModelFactory, sources: Mapping[str, Table], seed: int
) -> Experiment:
    """Raise `ModelError` unless all `settings` give the same samples, truth and folds, as comparing them requires."""
    datasets: dict[Hashable, Dataset] = {}
    validated_keys: set[Hashable] = set()
    reference_tasks: tuple[EvaluationTask, ...] = ()
    candidates = []
    for setting in settings:
        model = check_setting(setting)
        with _prefix_errors(setting):
            if (dataset_key := _get_dataset_key(model)) not in datasets:
                datasets[dataset_key] = build_dataset(model, sources)
            dataset = datasets[dataset_key]
            candidates.append(CandidateModel.from_model(model, dataset))
        statements = get_evaluate_statements(model, dataset)
        tasks_key = (dataset_key, statements, *(get_truth_columns(statement, model) for statement in statements))
        if tasks_key in validated_keys:
            continue
        validated_keys.add(tasks_key)
        tasks = build_tasks(model, dataset, seed)
        if not reference_tasks:
            reference_tasks = tasks
        elif len(tasks) != len(reference_tasks) or not all(map(_are_equivalent, tasks, reference_tasks, strict=True)):
            changes = format_setting({name: value for name, value in setting.items() if value != settings[0][name]})
            message = f"{changes} changes what is scored, so its score cannot be compared with the others"
            raise ModelError(message, statements[0].span, "tune no param that picks the rows, the truth or the folds")
    return Experiment(reference_tasks, tuple(candidates), seed)


def _are_equivalent(first: EvaluationTask, second: EvaluationTask) -> bool:
    return (
        first.statement.metrics == second.statement.metrics
        and np.array_equal(first.folds.indices, second.folds.indices)
        and first.has_same_truth(second)
    )


@contextmanager
def _prefix_errors(setting: Setting) -> Iterator[None]:
    try:
        yield
    except PohError as error:
        for single_error in {error, *error.faults}:
            single_error.message = f"with {format_setting(setting)}, {single_error.message}"
        raise


def _enumerate_settings(
    model: CheckedModel, check_setting: ModelFactory, fixed_names: Sequence[str], span: Span
) -> list[Setting]:
    """Return the grid in Gray-code order. Params that rebuild a structure change least often."""
    grid = {name: sorted(values) for name, values in model.tuning.items() if name not in fixed_names}
    if not grid:
        reason = "every param with `tune` has been set" if model.tuning else "no `param` has values to `tune`"
        hint = "list some, as in `param beta = 1 tune 0.1, 1, 10`"
        raise ModelError(f"there is nothing to tune: {reason}", span, hint)
    if (setting_count := prod(map(len, grid.values()))) > MAX_CANDIDATE_COUNT:
        sizes = " × ".join(f"{len(values)} of {name}" for name, values in list(grid.items())[:6])
        count_text = f"{setting_count:,}" if setting_count < 10**15 else "more than 10¹⁵"
        message = f"there are {count_text} settings to try ({sizes}{' × ...' * (len(grid) > 6)})"
        raise LimitError(
            f"{message}, and the limit is {MAX_CANDIDATE_COUNT:,}", span, "list fewer values, or set some params"
        )
    base_setting = {name: values[0] for name, values in grid.items()}
    base_key = _get_structure_key(check_setting(base_setting))
    is_structural = {
        name: _get_structure_key(check_setting(base_setting | {name: values[-1]})) != base_key
        for name, values in grid.items()
    }
    settings: list[dict[str, float | str]] = [{}]
    for name in sorted(grid, key=lambda name: not is_structural[name]):
        orders = grid[name], grid[name][::-1]
        settings = [setting | {name: value} for index, setting in enumerate(settings) for value in orders[index % 2]]
    return [{name: setting[name] for name in grid} for setting in settings]


def partition_warm_start_paths(models: Sequence[CheckedModel]) -> Iterator[tuple[int, ...]]:
    """Yield the indices of consecutive `models` that differ only in weights, in batches of near-equal length."""
    for _, group in groupby(range(len(models)), key=lambda index: _get_structure_key(models[index])):
        indices = tuple(group)
        batch_count = ceil(len(indices) / _MAX_PATH_LENGTH)
        yield from batched(indices, ceil(len(indices) / batch_count), strict=False)


def _get_dataset_key(model: CheckedModel) -> Hashable:
    """Models with equal keys can share a dataset."""
    return *model.tables.values(), *model.pairs.values(), *model.lets.values(), *model.orders


def _get_structure_key(model: CheckedModel) -> Hashable:
    """Models with equal keys differ only in weights and penalties."""
    targets = [
        replace(
            target,
            fits=tuple(replace(fit, weight=1.0) for fit in target.fits),
            smooths=tuple(replace(smooth, weight=1.0) for smooth in target.smooths),
            rules=tuple(replace(rule, weight=1.0) for rule in target.rules),
            predictor=replace(target.predictor, penalty=None),
        )
        for target in model.targets.values()
    ]
    return _get_dataset_key(model), *model.edges.values(), *model.factors.values(), *targets
