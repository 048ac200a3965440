"""The HTML report of a solution."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pohlang import syntax
from pohlang.data import Dataset
from pohlang.explain.gradients import TermGradients
from pohlang.explain.reasons import find_row_reasons
from pohlang.numerics.types import Floats, Ints
from pohlang.report import charts, decision, hypergraph_plot
from pohlang.report.additive_plots import render_additive_plots
from pohlang.report.elements import Element, HeadingElement, SourceElement, TableElement
from pohlang.report.leaderboard import render_leaderboard
from pohlang.report.summaries import (
    PAIR_STATES,
    SummaryData,
    build_rule_table,
    format_details,
    format_headline,
    format_warnings,
)
from pohlang.report.text_renderer import split_source_lines
from pohlang.results.changes import compute_changes
from pohlang.results.model_solution import ModelSolution
from pohlang.results.solved_target import SolvedTarget

_MAX_CHANGED_ROWS = 15
_MAX_RULE_COUNT = 20
_MAX_TAG_COUNT = 25
_MIN_HISTOGRAM_ROW_COUNT = 30  # rows


def _select_largest(magnitudes: Floats) -> Ints:
    rows = (
        np.argpartition(-magnitudes, _MAX_CHANGED_ROWS)[:_MAX_CHANGED_ROWS]
        if len(magnitudes) > _MAX_CHANGED_ROWS
        else np.arange(len(magnitudes))
    )
    rows = rows[np.argsort(-magnitudes[rows], kind="stable")]
    return rows[magnitudes[rows] > 1e-9]


def _render_numeric_target(gradients: TermGradients, dataset: Dataset) -> Iterator[Element]:
    solved = gradients.solved
    scaler, scores, values = solved.compiled.scaler, solved.compiled.labels.pooled[0], solved.values
    known, logarithmic = ~np.isnan(scores), scaler.kind == "log"
    labels = solved.compiled.labels.numbers
    yield HeadingElement(f"{solved.name}: labels against values")
    if known.any():
        yield charts.plot_scatter(labels[known], values[known], ("label", solved.name), logarithmic)
    if np.count_nonzero(~known) >= _MIN_HISTOGRAM_ROW_COUNT or not known.any():
        yield charts.plot_histogram(values[~known], solved.name)
    if not known.any():
        return
    yield HeadingElement(f"{solved.name}: the biggest movers")
    rows = _select_largest(np.nan_to_num(abs(solved.scores[0] - scores)) / scaler.scale)
    if not len(rows):
        yield "Every labelled row keeps its label."
        return
    ids, before, after = list(map(dataset.get_id, rows)), labels[rows], values[rows]
    caption = f"The rows furthest from their labels{', by ratio' if logarithmic else ''}."
    yield charts.plot_dumbbell(ids, {"label": before, "value": after}, solved.name, caption)
    headers = (dataset.id_name, "label", solved.name, "change", "rank by label", "rank by value", "reason")
    ranks = [[1 + np.count_nonzero(column[known] > column[row]) for row in rows] for column in (labels, values)]
    reasons = find_row_reasons(gradients).format_cells(dataset.ids)
    columns = ids, before, after, compute_changes(solved)[rows], *ranks, [reasons[int(row)].as_py() for row in rows]
    yield TableElement(headers, list(zip(*columns, strict=True)))


def _render_categorical_target(solved: SolvedTarget, dataset: Dataset) -> Iterator[Element]:
    scaler, labels, probabilities = solved.compiled.scaler, solved.compiled.labels.pooled, solved.probabilities
    known = ~np.isnan(labels).all(axis=0)
    yield HeadingElement(f"{solved.name}: labels against values")
    if scaler.kind == "class":
        predictions = solved.class_indices
        yield charts.plot_confusion_matrix(
            labels[:, known].argmax(axis=0), predictions[known], scaler.classes, ("label", solved.name)
        )
        shares = np.bincount(predictions, minlength=len(labels)) / len(predictions)
    else:
        shares = (probabilities > solved.threshold).mean(axis=1)
    common = np.argsort(-scaler.center[:, 0] - shares, kind="stable")[:_MAX_TAG_COUNT]
    endpoints = {"of the labels": np.nanmean(labels[common], axis=1), "of all rows' values": shares[common]}
    yield charts.plot_dumbbell([scaler.classes[k] for k in common], endpoints, "share", "How common each one is.")
    yield HeadingElement(f"{solved.name}: the biggest movers")
    distances = np.nan_to_num(abs(probabilities - labels))
    rows = _select_largest(distances.max(axis=0))
    furthest = distances[:, rows].argmax(axis=0)
    if not len(rows):
        yield "Every labelled row keeps its label."
        return
    yield "The rows whose probabilities lie furthest from their labels."
    table_rows = [
        (
            dataset.get_id(row),
            solved.values[row],
            scaler.classes[k],
            "yes" if labels[k, row] else "no",
            probabilities[k, row],
        )
        for row, k in zip(rows, furthest, strict=True)
    ]
    yield TableElement((dataset.id_name, solved.name, "furthest on", "labelled", "probability"), table_rows, 3)


def _render_convergence(solved: SolvedTarget) -> Iterator[Element]:
    result = solved.result
    if result.history:
        yield charts.plot_convergence(result.history, is_gap=result.lower_bound is not None)
    else:
        yield f"The solver {result.solver} reports only its end, after {result.iteration_count:,} rounds."


def _render_rules(rules: Sequence[SummaryData]) -> Iterator[Element]:
    yield HeadingElement("Each rule, before and after")
    bars = {
        f"{rule['name']}, {when}": [counts[state] for state in PAIR_STATES]
        for rule in rules[:_MAX_RULE_COUNT]
        for when, counts in (("before", rule["before"]), ("after", rule))
    }
    yield build_rule_table(rules)
    yield charts.plot_pair_counts(list(bars), np.array(list(bars.values()), float))


def _render_solver_details(solved: ModelSolution, summary: SummaryData) -> Iterator[Element]:
    yield HeadingElement("The solver")
    yield format_headline(summary)
    yield from format_details(summary)
    for target in solved.targets.values():
        yield HeadingElement(f"{target.name}: convergence")
        yield from _render_convergence(target)
    for name, factor in summary["factors"].items():
        if trials := factor.get("trials"):
            yield HeadingElement(f"factor {name}: what was tried")
            yield TableElement(list(trials[0]), [list(trial.values()) for trial in trials], 4)


def render_solution_page(
    solved: ModelSolution, model: syntax.ParsedModel, gradients_by_target: Mapping[str, TermGradients]
) -> Iterator[Element]:
    """Yield the decision first, then the evidence for it, and the solver's details last."""
    summary, context = solved.summary(), solved.context
    labelled_targets = {name: target for name, target in solved.targets.items() if not target.comparison}
    for name, target in solved.targets.items():
        if target.comparison:
            yield from render_leaderboard(solved, name)
    if labelled_targets:
        yield HeadingElement("What changed")
    for target in labelled_targets.values():
        yield from decision.describe_changes(target)
    yield from format_warnings(solved.warnings)
    if summary["bounds"]:
        yield HeadingElement("Budgets and bounds")
        yield from decision.render_bound_usage(summary["bounds"], split_source_lines(model.text))
    for target in labelled_targets.values():
        yield from decision.render_group_totals(target, context)
    if summary["rules"]:
        yield from _render_rules(summary["rules"])
    for name, target in solved.targets.items():
        if target.numeric and not target.comparison:
            yield from _render_numeric_target(gradients_by_target[name], context.dataset)
        elif not target.numeric:
            yield from _render_categorical_target(target, context.dataset)
        yield from render_additive_plots(target, context.dataset)
    yield HeadingElement("The model")
    yield SourceElement(model.text)
    if params := context.model.params:
        yield TableElement(("param", "value"), list(params.items()))
    for target in solved.targets.values():
        if figures := hypergraph_plot.plot_hypergraphs(target, context):
            yield HeadingElement(f"{target.name}: the partial-order hypergraph")
            yield from figures
    yield from _render_solver_details(solved, summary)
