"""The plots of an evaluation's report."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pohlang.evaluation.metrics import select_binary_events
from pohlang.evaluation.results import EvaluationResult, Score, TuningResult, format_setting
from pohlang.report import charts
from pohlang.report.elements import Element, HeadingElement, SourceElement
from pohlang.report.evaluation_tables import MAX_SHOWN_CANDIDATES, rank_candidates
from pohlang.report.summaries import format_warnings
from pohlang.tables import arrow_utils

_FOLD_CAPTION = "Each dot is a fold, and the bar is their mean."


def _plot_folds(scores: Mapping[str, Score], title: str) -> Iterator[Element]:
    defined = {
        name: [fold_score for fold_score in score.folds if fold_score is not None] for name, score in scores.items()
    }
    if non_empty := {name: folds for name, folds in defined.items() if folds}:
        yield charts.plot_fold_scores(non_empty, title, _FOLD_CAPTION)


def _plot_predictions(table: pa.Table) -> Iterator[Element]:
    names = ("truth", "prediction")
    table = table.select(names).drop_null()
    if not len(table):
        return
    if all(pa.types.is_floating(cells.type) for cells in table.columns):
        truth, predicted = map(arrow_utils.to_floats, table.columns)
        known = np.isfinite(truth + predicted)
        yield charts.plot_scatter(truth[known], predicted[known], names)
    else:
        texts = [chunk.cast(pa.string()) for cells in table.columns for chunk in cells.chunks]
        encoded = pc.dictionary_encode(pa.concat_arrays(texts))
        truth, predicted = arrow_utils.to_ints(encoded.indices).astype(int).reshape(2, -1)
        yield charts.plot_confusion_matrix(truth, predicted, encoded.dictionary.to_pylist(), names)


def _plot_calibration(table: pa.Table) -> Iterator[Element]:
    """Plot held-out probabilities of classes or tags. Tags are recognized by probabilities that do not sum to 1."""
    names = [name for name in table.column_names if name.startswith("prediction[")]
    if not (names and pa.types.is_string(table["truth"].type)):
        return
    probabilities = np.array([arrow_utils.to_floats(table[name]) for name in names])
    is_exclusive = np.allclose(probabilities.sum(axis=0), 1)
    encoded = pc.dictionary_encode(table["truth"].combine_chunks())
    truths = [[cell] if is_exclusive else cell.split("|") for cell in encoded.dictionary.to_pylist()]
    indicators = np.array([[name[len("prediction[") : -1] in truth for truth in truths] for name in names], float)
    observed, predicted = select_binary_events(
        indicators[:, arrow_utils.to_ints(encoded.indices)], probabilities, is_exclusive
    )
    axis_names = "predicted probability", "observed frequency"
    yield charts.plot_calibration(predicted, observed, axis_names, "the held-out folds")


def render_evaluation_plots(evaluations: Mapping[str, EvaluationResult]) -> Iterator[Element]:
    """Yield the plots of `evaluations`, which are keyed by model name."""
    yield from format_warnings(
        warning for model_evaluation in evaluations.values() for warning in model_evaluation.warnings
    )
    by_metric: dict[str, dict[str, Score]] = {}
    for name, evaluation in evaluations.items():
        for subject, scores in evaluation.metrics.items():
            for metric, score in scores.items():
                by_metric.setdefault(f"{metric} of {subject}", {})[name] = score
    for evaluation in evaluations.values():
        for subject, scores in evaluation.baselines.items():
            for metric, score in scores.items():
                by_metric[f"{metric} of {subject}"].setdefault("(baseline)", score)
    yield HeadingElement("Fold by fold")
    for title, scores in by_metric.items():
        yield from _plot_folds(scores, title)
    for name, evaluation in evaluations.items():
        yield HeadingElement(f"The model {name}")
        yield SourceElement(evaluation.model.text)
        for subject, table in evaluation.predictions.items():
            yield HeadingElement(f"{subject}: what was predicted while the truth was hidden")
            yield from _plot_predictions(table)
            yield from _plot_calibration(table)


def render_candidate_plots(tuning: TuningResult) -> Iterator[Element]:
    best = {
        format_setting(candidate.params): score for candidate, score in rank_candidates(tuning)[:MAX_SHOWN_CANDIDATES]
    }
    yield from _plot_folds(best, f"{tuning.metric} of {tuning.subject}")
