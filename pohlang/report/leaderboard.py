"""The report's section for a target fitted `as comparison`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pohlang.errors import DataError
from pohlang.numerics.types import Floats
from pohlang.report.elements import Element, HeadingElement, TableElement
from pohlang.report.figure import BLUE, FIGURE_WIDTH, GREY, figure_element, format_label, use_plain_ticks
from pohlang.results.model_solution import ModelSolution
from pohlang.results.strength_intervals import compute_strength_intervals

_DEFAULT_LEVEL = 0.9
_MAX_PLOTTED_ITEMS = 40
_MAX_LISTED_ITEMS = 100


@figure_element
def _plot_leaderboard(
    axes: Axes, ids: Sequence[str], strengths: Floats, limits: Floats, name: str, caption: str
) -> str:
    positions = np.arange(len(ids))
    axes.figure.set_size_inches(FIGURE_WIDTH, 1.0 + 0.24 * len(ids))  # type: ignore[union-attr]
    axes.hlines(positions, *limits, color=BLUE, alpha=0.45, linewidth=3)
    axes.plot(strengths, positions, "o", color=BLUE, markersize=5)
    axes.set_yticks(positions, [format_label(id, 44) for id in ids])
    axes.set(ylim=(len(ids) - 0.4, -0.6), xlabel=f"{format_label(name, 60)} (log-odds)")
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color=GREY, alpha=0.3)
    use_plain_ticks(axes.xaxis)
    return caption


def render_leaderboard(solution: ModelSolution, name: str) -> Iterator[Element]:
    """Use the solution's intervals if it has any, and otherwise 90% intervals."""
    solved, dataset = solution.targets[name], solution.context.dataset
    assert solved.comparison is not None
    yield HeadingElement(f"{name}: the leaderboard")
    try:
        columns = solution.interval_columns.get(name)
        columns = columns or compute_strength_intervals(solved, _DEFAULT_LEVEL, solution.context.seed)
    except DataError as error:
        yield f"There is no leaderboard: {error.message}."
        return
    percentage = next(iter(columns)).removeprefix(f"{name}_lower") + "%"
    lower, upper, ranks, rank_lower, rank_upper = columns.values()
    rows = np.argsort(ranks, kind="stable")[:_MAX_LISTED_ITEMS]
    plotted = rows[:_MAX_PLOTTED_ITEMS]
    caption = (
        f"The {len(plotted):,} strongest of {len(dataset):,} items" if len(plotted) < len(dataset) else "All items"
    )
    caption += f", with {percentage} intervals. A lead of 1 multiplies the odds of a win by 2.7."
    limits = np.stack([lower[plotted], upper[plotted]])
    yield _plot_leaderboard(list(map(dataset.get_id, plotted)), solved.values[plotted], limits, name, caption)
    counts = solved.comparison.count_outcomes(dataset)
    table_rows: list[tuple[Any, ...]] = [
        (
            int(ranks[row]),
            dataset.get_id(row),
            *np.round([solved.values[row], lower[row], upper[row]], 2).tolist(),
            f"{rank_lower[row]:,} to {rank_upper[row]:,}",
            *counts[row].tolist(),
        )
        for row in rows
    ]
    interval_headers = f"lower {percentage}", f"upper {percentage}", f"rank, {percentage}"
    yield TableElement(("rank", "item", name, *interval_headers, "won", "drew", "lost"), table_rows)
