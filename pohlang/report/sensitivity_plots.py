"""The plots of a sensitivity analysis."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pohlang.numerics.types import Ints
from pohlang.report.elements import Cell, Element, HeadingElement, TableElement
from pohlang.report.figure import BLUE, DARK, FIGURE_WIDTH, figure_element, format_label, use_plain_ticks
from pohlang.weights.sensitivity import RankSensitivity, SensitivityResult

_MAX_LABELLED_ROW_COUNT = 60
_MAX_BAR_COUNT = 1_000
_WIDEST_ROW_COUNT = 10


@figure_element
def _plot_labelled_intervals(axes: Axes, target: RankSensitivity, rows: Ints, row_ids: Sequence[str]) -> str:
    positions = np.arange(len(rows))
    axes.figure.set_size_inches(FIGURE_WIDTH, 1 + 0.2 * len(rows))  # type: ignore[union-attr]
    axes.hlines(positions, target.lower_ranks[rows], target.upper_ranks[rows], color=BLUE, linewidth=5, alpha=0.5)
    axes.plot(target.ranks[rows], positions, "o", color=DARK, markersize=3.5)
    axes.set_yticks(positions, list(map(format_label, row_ids)))
    axes.set(xlabel="rank (1 is the highest value)", ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)
    subject = "Each row" if len(rows) == len(target.ranks) else f"The first {len(rows)} rows by rank"
    return f"{subject}: the dot is the rank under the model's weights, and the bar is its 90% interval."


@figure_element
def _plot_all_intervals(axes: Axes, target: RankSensitivity, rows: Ints) -> str:
    """Above `_MAX_BAR_COUNT` rows, a bar is the envelope of the intervals of consecutive `rows`."""
    edges = np.linspace(0, len(rows), min(len(rows), _MAX_BAR_COUNT) + 1).astype(int)
    lower = np.minimum.reduceat((target.lower_ranks - target.ranks)[rows], edges[:-1])
    upper = np.maximum.reduceat((target.upper_ranks - target.ranks)[rows], edges[:-1])
    axes.stairs(upper, edges + 0.5, baseline=lower, fill=True, color=BLUE, alpha=0.6)
    axes.axhline(0, color=DARK, linewidth=0.8)
    axes.set(xlabel="rows, in the order of their rank", ylabel="90% interval minus the row's rank")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    use_plain_ticks(axes.xaxis, axes.yaxis)
    is_binned = len(rows) > _MAX_BAR_COUNT
    return "Every row's rank interval" + (". A bar covers the intervals of several rows." if is_binned else ".")


def render_sensitivity_plots(result: SensitivityResult) -> Iterator[Element]:
    dataset = result.context.dataset
    for name, target in result.targets.items():
        rows = np.argsort(target.ranks, kind="stable")
        first_rows = rows[: _MAX_LABELLED_ROW_COUNT if len(rows) <= _MAX_LABELLED_ROW_COUNT else 30]
        yield HeadingElement(f"{name}: rank intervals")
        yield _plot_labelled_intervals(target, first_rows, list(map(dataset.get_id, first_rows)))
        if len(first_rows) == len(rows):
            continue
        yield _plot_all_intervals(target, rows)
        yield HeadingElement(f"{name}: the widest intervals")
        widest_rows = np.argsort(target.lower_ranks - target.upper_ranks, kind="stable")[:_WIDEST_ROW_COUNT]
        columns = target.ranks, target.lower_ranks, target.upper_ranks
        cells: list[list[Cell]] = [
            [dataset.get_id(row), *(int(column[row]) for column in columns)] for row in widest_rows
        ]
        yield TableElement((dataset.id_name, "rank", "lower 90%", "upper 90%"), cells, 10)
