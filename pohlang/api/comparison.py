"""Compares models on the same folds."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pohlang.api.calls import call_context, emit_warnings
from pohlang.api.model import DataOverrides, Model, ParamOverrides, validate_seed
from pohlang.errors import UsageError

if TYPE_CHECKING:
    from pohlang.api.scores import Comparison


def compare(
    models: Sequence[Model],
    frame: Any = None,
    *,
    data: DataOverrides = None,
    params: ParamOverrides = None,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
) -> Comparison:
    """Evaluate `models` on the folds of the first, with a paired t-test for each pair of models.

    Each entry of `data` and `params` is passed to the models that declare its name.
    """
    if not isinstance(models, Sequence) or not models or not all(isinstance(model, Model) for model in models):
        raise UsageError("compare takes a list of models", hint="make each with pohlang.load or pohlang.parse")
    from pohlang.api.scores import Comparison, Evaluation
    from pohlang.evaluation.comparison import compare_models, inherit_evaluate_statements
    from pohlang.evaluation.executors import open_executor
    from pohlang.evaluation.experiment import Experiment

    parsed = [inherit_evaluate_statements(models[0].parsed, model.parsed) for model in models]
    data_by_model = _distribute_overrides(data, [{source.name for source in item.list_sources()} for item in parsed])
    params_by_model = _distribute_overrides(
        params, [{param.children[0].text for param in item.get_statements("param")} for item in parsed]
    )
    with call_context(threads):
        experiments = [
            Experiment.from_model(*Model(item)._bind(frame, tables, values), validate_seed(seed))
            for item, tables, values in zip(parsed, data_by_model, params_by_model, strict=True)
        ]
        with open_executor(cluster) as executor:
            comparison = compare_models(parsed, experiments, executor)
    emit_warnings(comparison.warnings)
    return Comparison(comparison.names, [Evaluation(**vars(item)) for item in comparison.evaluations], comparison.tests)


def _distribute_overrides(
    overrides: Mapping[str, Any] | None, declared: Sequence[Collection[str]]
) -> list[dict[str, Any]]:
    """Give each model the `overrides` that it declares. An undeclared name goes to all, which then reject it."""
    all_names = set[str]().union(*declared) - {""}
    return [
        {name: value for name, value in (overrides or {}).items() if name in names or name not in all_names}
        for names in declared
    ]
