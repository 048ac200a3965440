"""The plots. The size of each is independent of the row count."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from pohlang.numerics.types import Floats, Ints
from pohlang.report.figure import (
    BLUE,
    DARK,
    FIGURE_WIDTH,
    GREY,
    RED,
    add_legend_above,
    figure_element,
    format_label,
    use_plain_ticks,
)
from pohlang.runtime.formatting import format_number

_MAX_POINT_COUNT = 1_500
_MAX_CLASS_COUNT = 15
_BIN_COUNT = 90
_CALIBRATION_GROUP_COUNT = 10
_BLUES = LinearSegmentedColormap.from_list("blues", ["#bcd5ec", BLUE, "#0c2440"])


def _set_category_axis(axes: Axes, names: Sequence[str]) -> Ints:
    """Label the y axis with `names`, the first on top, and return their positions."""
    axes.figure.set_size_inches(FIGURE_WIDTH, 1.0 + 0.26 * len(names))  # type: ignore[union-attr]
    axes.set_yticks(range(len(names)), [format_label(name, 44) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return np.arange(len(names))


def _compute_axis_limits(*arrays: Floats) -> tuple[float, float]:
    low, high = min(map(np.min, arrays)), max(map(np.max, arrays))
    margin = 0.04 * (high - low) + 1e-9 * abs(high) or 1.0
    return float(low - margin), float(high + margin)


@figure_element
def plot_scatter(axes: Axes, x: Floats, y: Floats, names: tuple[str, str], logarithmic: bool = False) -> str:
    axes.figure.set_size_inches(6.4, 4.8)  # type: ignore[union-attr]
    if logarithmic:
        x, y = np.log10(x), np.log10(y)
    limits = _compute_axis_limits(x, y)
    if is_small := len(y) <= _MAX_POINT_COUNT:
        axes.plot(x, y, "o", color=BLUE, markersize=4.5, alpha=0.6, markeredgewidth=0)
    else:
        counts = np.histogram2d(y, x, _BIN_COUNT, (limits, limits))[0]
        norm = LogNorm(1, max(counts.max(), 10))
        image = axes.imshow(
            counts, _BLUES, norm, aspect="auto", interpolation="none", origin="lower", extent=(*limits, *limits)
        )
        colorbar_axis = axes.figure.colorbar(image, label="rows").ax.yaxis
        colorbar_axis.set_minor_formatter(NullFormatter())
        use_plain_ticks(colorbar_axis)
    axes.plot(limits, limits, color=GREY, linewidth=1, zorder=0 if is_small else 3)
    axes.set(xlim=limits, ylim=limits, xlabel=format_label(names[0], 60), ylabel=format_label(names[1], 60))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    use_plain_ticks(axes.xaxis, axes.yaxis)
    if logarithmic:
        ticks = LogLocator(subs=(1, 2, 5), numticks=9).tick_values(*np.power(10, limits))
        ticks = ticks if 0.8 < limits[1] - limits[0] < 3.5 else 10 ** axes.get_xticks()
        tick_labels = {
            np.log10(tick): format_number(tick) for tick in ticks if limits[0] <= np.log10(tick) <= limits[1]
        }
        axes.set(
            xticks=list(tick_labels),
            yticks=list(tick_labels),
            xticklabels=tick_labels.values(),
            yticklabels=tick_labels.values(),
        )
    return f"{len(y):,} rows{'' if is_small else ', counted in cells'}. On the grey line the two are equal."


@figure_element
def plot_calibration(axes: Axes, predicted: Floats, observed: Floats, names: tuple[str, str], source: str) -> str:
    """Plot the mean of `observed` against that of `predicted`, in groups of equal size. `source` names the samples."""
    axes.figure.set_size_inches(5.2, 4.2)  # type: ignore[union-attr]
    group_count = int(np.clip(len(predicted) // 10, 1, _CALIBRATION_GROUP_COUNT))
    # Equal predictions share a group, so that the order of the rows cannot create a trend.
    _, groups = np.unique(
        np.sort(predicted).searchsorted(predicted) * group_count // len(predicted), return_inverse=True
    )
    sizes = np.bincount(groups)
    x, y = (np.bincount(groups, values) / sizes for values in (predicted, observed))
    half_widths = 1.645 * np.sqrt(np.bincount(groups, (observed - predicted) ** 2)) / sizes
    limits = _compute_axis_limits(x, y)
    axes.plot(limits, limits, color=GREY, linewidth=1)
    axes.errorbar(x, y, half_widths, fmt="o", color=BLUE, markersize=4.5, linewidth=1)
    axes.set(xlabel=format_label(names[0], 60), ylabel=format_label(names[1], 60))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    use_plain_ticks(axes.xaxis, axes.yaxis)
    return f"Calibration on {source}, grouped by prediction. If calibrated, nine bars in ten cross the grey line."


@figure_element
def plot_histogram(axes: Axes, values: Floats, name: str) -> str:
    axes.figure.set_size_inches(FIGURE_WIDTH, 2.4)  # type: ignore[union-attr]
    axes.stairs(*np.histogram(values, 50, _compute_axis_limits(values)), fill=True, color=BLUE)
    axes.set(xlabel=format_label(name, 60), ylabel="rows")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    use_plain_ticks(axes.xaxis, axes.yaxis)
    return f"The values of the {len(values):,} rows without a label."


@figure_element
def plot_confusion_matrix(
    axes: Axes, labels: Ints, predictions: Ints, classes: Sequence[str], names: tuple[str, str]
) -> str:
    """Plot a confusion matrix. `labels` and `predictions` are indices into `classes`."""
    common = np.argsort(-np.bincount(labels, minlength=len(classes)), kind="stable")[:_MAX_CLASS_COUNT]
    tick_labels = [format_label(classes[k], 18) for k in common] + ["(others)"] * (len(classes) > _MAX_CLASS_COUNT)
    display_index = np.full(len(classes), len(tick_labels) - 1)
    display_index[common] = np.arange(len(common))
    counts = np.bincount(
        display_index[labels] * len(tick_labels) + display_index[predictions], minlength=len(tick_labels) ** 2
    ).reshape(len(tick_labels), -1)
    axes.figure.set_size_inches(2.6 + 0.42 * len(tick_labels), 1.8 + 0.32 * len(tick_labels))  # type: ignore[union-attr]
    axes.imshow(np.ma.masked_equal(counts, 0), _BLUES, vmin=0, aspect="auto", interpolation="none")
    for row, column in np.argwhere(counts).tolist():
        color = "white" if counts[row, column] > 0.35 * counts.max() else DARK
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=color, fontsize=8)
    axes.set_xticks(range(len(tick_labels)), tick_labels, rotation=40, ha="right")
    axes.set_yticks(range(len(tick_labels)), tick_labels)
    axes.set(ylabel=format_label(names[0]), xlabel=format_label(names[1]))
    return f"The two agree on {np.count_nonzero(labels == predictions):,} of {len(labels):,} rows."


@figure_element
def plot_dumbbell(axes: Axes, names: Sequence[str], endpoints: Mapping[str, Floats], unit: str, caption: str) -> str:
    """Plot for each of `names` a segment from the first of the two `endpoints` to the second."""
    positions, (start, end) = _set_category_axis(axes, names), endpoints.values()
    axes.hlines(positions, start, end, color=GREY, linewidth=1.5)
    for (name, values), face in zip(endpoints.items(), ("white", BLUE), strict=True):
        axes.plot(values, positions, "o", color=BLUE, markerfacecolor=face, label=name)
    axes.set_xlabel(format_label(unit, 60))
    axes.xaxis.set_major_locator(MaxNLocator(6))
    use_plain_ticks(axes.xaxis)
    add_legend_above(axes)
    return caption


@figure_element
def plot_pair_counts(axes: Axes, names: Sequence[str], counts: Floats) -> str:
    """Plot stacked bars. `counts` has a row for each of `names`: held, tied, broken and reversed."""
    held, tied, broken, reversed_share = counts.T / np.maximum(counts[:, :3].sum(axis=1), 1e-300)
    positions, left = _set_category_axis(axes, names), np.zeros(len(names))
    segments = {"held": held, "tied": tied, "broken, not reversed": broken - reversed_share, "reversed": reversed_share}
    for (name, shares), color in zip(segments.items(), (BLUE, GREY, "#f0b26b", RED), strict=True):
        axes.barh(positions, shares, 0.72, left, color=color, label=name)
        left += shares
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend_above(axes)
    return "Shares of each rule's pairs: before under the labels, among labelled rows; after under the values."


@figure_element
def plot_convergence(axes: Axes, history: Sequence[tuple[int, float]], is_gap: bool) -> str:
    axes.figure.set_size_inches(FIGURE_WIDTH, 2.6)  # type: ignore[union-attr]
    iterations, values = np.array(history).T
    marker = "o" if len(iterations) <= 60 else ""
    axes.plot(iterations, values.clip(1e-16) if is_gap else values, color=BLUE, marker=marker, markersize=4)
    axes.set(xlabel="round", ylabel="proven gap" if is_gap else "loss", xlim=(0, 1.04 * iterations.max() + 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if is_gap:
        axes.set(yscale="log", ylim=(min(values.clip(1e-16).min(), 1e-7) / 5, 2))
        axes.yaxis.set_minor_formatter(NullFormatter())
    use_plain_ticks(axes.yaxis)
    if is_gap:
        return "How far above the best possible the objective could still be, as a share of it, at each check."
    return "This solver proves no gap, so the plot shows the loss that it watched."


@figure_element
def plot_fold_scores(axes: Axes, folds: Mapping[str, Sequence[float]], metric: str, caption: str) -> str:
    """Plot each name's fold scores and their mean."""
    for position, fold_scores in zip(_set_category_axis(axes, list(folds)), folds.values(), strict=True):
        shown_scores = fold_scores[: _MAX_POINT_COUNT // len(folds)]
        axes.plot(shown_scores, [position] * len(shown_scores), "o", color=BLUE, alpha=0.45, markeredgewidth=0)
        axes.plot(np.mean(fold_scores), position, "|", color=DARK, markersize=14, markeredgewidth=2)
    axes.set_xlabel(format_label(metric, 80))
    use_plain_ticks(axes.xaxis)
    return caption
