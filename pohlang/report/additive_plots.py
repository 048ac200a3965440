"""The plots of an additive predictor: its curves, its strongest surfaces and its calibration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pohlang.additive.model import AdditiveModel, CurveSummary, SurfaceSummary
from pohlang.data import Dataset
from pohlang.data.feature_encoding import ColumnEncoding
from pohlang.evaluation.metrics import select_binary_events
from pohlang.numerics.types import Floats, Ints
from pohlang.predictors.additive import AdditiveParameterization
from pohlang.predictors.shapes import format_cell
from pohlang.report.charts import plot_calibration
from pohlang.report.elements import Element, HeadingElement
from pohlang.report.figure import BLUE, FIGURE_WIDTH, GREY, figure_element, format_label, use_plain_ticks
from pohlang.results.solved_target import SolvedTarget

_MAX_CURVE_COUNT = 60
_MAX_SURFACE_COUNT = 4
_MAX_LEVEL_COUNT = 12
_MAX_OUTPUT_COUNT = 6
_TAIL_FRACTION = 0.004  # of the rows; a continuous axis omits each tail that holds fewer
_BAND_Z_SCORE = 1.645  # of a 90% band
_DENSITY_HEIGHT = 0.16  # as a fraction of a panel's height


@dataclass(frozen=True, eq=False)
class _ColumnAxis:
    """The nodes of one column that are plotted, and their coordinates."""

    column: ColumnEncoding
    curve: CurveSummary
    node_indices: Ints
    positions: Floats
    tick_labels: list[str] | None  # None for a continuous axis

    @classmethod
    def from_curve(cls, column: ColumnEncoding, curve: CurveSummary) -> _ColumnAxis:
        if curve.is_categorical:
            indices = np.argsort(-curve.density, kind="stable")[:_MAX_LEVEL_COUNT]
            indices = indices[curve.density[indices] > 0]
            indices = indices[np.argsort(curve.values[indices, 0], kind="stable")]
            names = [*(column.labels[int(code)] for code in curve.nodes), "(others)", "(empty)"]
            return cls(column, curve, indices, np.arange(len(indices), dtype=float), [names[k] for k in indices])
        indices = np.arange(1, len(curve.nodes) - 1)  # the outer knots lie outside the data
        if len(indices) > _MAX_LEVEL_COUNT:
            density = curve.density[indices] / curve.density[indices].sum()
            central = indices[np.minimum(density.cumsum(), density[::-1].cumsum()[::-1]) >= _TAIL_FRACTION]
            indices = central if len(central) > 2 else indices
        is_ordered = column.kind == "ordered" and column.labels and len(indices) <= _MAX_LEVEL_COUNT
        labels = [column.labels[round(rank)] for rank in curve.nodes[indices]] if is_ordered else None
        return cls(column, curve, indices, curve.nodes[indices], labels)

    @property
    def is_discrete(self) -> bool:
        return self.curve.is_categorical or len(self.curve.nodes) - 2 <= _MAX_LEVEL_COUNT

    @property
    def cell_edges(self) -> Floats:
        """The boundaries halfway between adjacent nodes."""
        margin = np.diff(self.positions).min(initial=1.0) / 2 if self.is_discrete else 0.0
        midpoints = self.positions[:-1] / 2 + self.positions[1:] / 2
        return np.concatenate(([self.positions[0] - margin], midpoints, [self.positions[-1] + margin]))

    def set_ticks(self, axis: Any) -> None:
        if self.tick_labels:
            rotation = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"} if axis.axis_name == "x" else {}
            axis.set_ticks(self.positions, [format_label(name, 14) for name in self.tick_labels], size=7, **rotation)
            return
        is_date = self.column.kind == "date"
        is_integer = is_date or bool((self.positions == self.positions.round()).all())
        axis.set_major_locator(MaxNLocator(2 if is_date else 4, integer=is_integer))
        use_plain_ticks(axis)
        if is_date:
            axis.set_major_formatter(FuncFormatter(lambda days, _: format_cell(days, self.column)))
        elif is_integer and self.positions[0] >= 1000 and self.positions[-1] < 3000:  # years have no separator
            axis.set_major_formatter("{x:.0f}")


def _create_panels(axes: Axes, panel_count: int, column_count: int, row_height: float) -> list[Axes]:
    """Replace `axes` by a grid of `panel_count` panels."""
    figure, row_count = axes.figure, ceil(panel_count / column_count)
    axes.remove()
    figure.set_size_inches(FIGURE_WIDTH, row_height * row_count)  # type: ignore[union-attr]
    return [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def _draw_curve(panel: Axes, column_axis: _ColumnAxis, dimension: int, scale: float) -> None:
    curve, indices, positions = column_axis.curve, column_axis.node_indices, column_axis.positions
    values, half_widths = scale * curve.values[:, dimension], abs(scale) * _BAND_Z_SCORE * curve.std
    title = format_label(column_axis.column.name)
    if not curve.is_categorical and curve.density[-1] > 0:
        title += f" (empty: {values[-1]:+,.3g})"
    panel.set_title(title, fontsize=9, loc="left")
    panel.axhline(0, color=GREY, linewidth=0.6)
    if not len(indices):
        panel.set_xticks([])
        return
    values, half_widths, density = values[indices], half_widths[indices], curve.density[indices]
    edges = column_axis.cell_edges
    if curve.is_categorical:
        panel.errorbar(positions, values, half_widths, fmt="o", color=BLUE, markersize=4, linewidth=1)
    else:
        panel.fill_between(positions, values - half_widths, values + half_widths, color=BLUE, alpha=0.2, linewidth=0)
        panel.plot(positions, values, color=BLUE, marker="o" if column_axis.is_discrete else "", markersize=3)
    if not column_axis.is_discrete:
        density = density / np.diff(edges) * (edges[-1] - edges[0])
    heights = _DENSITY_HEIGHT * density / density.max(initial=1e-300)
    panel.fill_between(
        edges, np.append(heights, 0), step="post", color=GREY, alpha=0.6, lw=0, transform=panel.get_xaxis_transform()
    )
    column_axis.set_ticks(panel.xaxis)


@figure_element
def _plot_curves(axes: Axes, column_axes: Sequence[_ColumnAxis], dimension: int, scale: float, unit: str) -> str:
    plotted_axes = sorted(column_axes, key=lambda column_axis: -column_axis.curve.importance)[:_MAX_CURVE_COUNT]
    panels = _create_panels(axes, len(plotted_axes), min(len(plotted_axes), 3), 2.4)
    for panel, column_axis in zip(panels, plotted_axes, strict=True):
        _draw_curve(panel, column_axis, dimension, scale)
    low, high = min(panel.get_ylim()[0] for panel in panels), max(panel.get_ylim()[1] for panel in panels)
    for index, panel in enumerate(panels):
        panel.set_ylim(low - _DENSITY_HEIGHT * (high - low), high)
        panel.yaxis.set_major_locator(MaxNLocator(5))
        use_plain_ticks(panel.yaxis)
        panel.tick_params(labelleft=index % 3 == 0)
    subject = (
        "Each column's" if len(plotted_axes) == len(column_axes) else f"The {len(plotted_axes)} strongest columns'"
    )
    return (
        f"{subject} contribution to {unit}, the strongest first. The band is the 90% posterior range, before "
        f"any shape is imposed. Grey shows where the rows lie; thin tails are cropped. "
        f"A text column shows its {_MAX_LEVEL_COUNT} most frequent values."
    )


@figure_element
def _plot_surfaces(
    axes: Axes,
    surfaces: Sequence[SurfaceSummary],
    column_axes: Sequence[_ColumnAxis],
    dimension: int,
    scale: float,
    unit: str,
) -> str:
    for panel, surface in zip(_create_panels(axes, len(surfaces), 2, 3.0), surfaces, strict=True):
        horizontal, vertical = (column_axes[index] for index in surface.pair)
        values = scale * surface.values[np.ix_(horizontal.node_indices, vertical.node_indices)][:, :, dimension].T
        limit = abs(values).max() or 1.0
        mesh = panel.pcolormesh(
            horizontal.cell_edges, vertical.cell_edges, values, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True
        )
        use_plain_ticks(panel.figure.colorbar(mesh, ticks=MaxNLocator(4, symmetric=True)).ax.yaxis)
        panel.set(xlabel=format_label(horizontal.column.name), ylabel=format_label(vertical.column.name))
        horizontal.set_ticks(panel.xaxis)
        vertical.set_ticks(panel.yaxis)
    return f"The strongest surfaces: what a pair of columns adds to {unit}, beyond their two curves."


def _list_outputs(
    solved: SolvedTarget, predictor: AdditiveParameterization
) -> Iterator[tuple[AdditiveModel, int, str]]:
    """Yield the model, the index among its dimensions and the description of each function to plot."""
    scaler, fitted = solved.compiled.scaler, predictor.freeze(solved.result)
    for group, model in zip(fitted.groups, fitted.models, strict=True):
        for dimension, mixing in enumerate(group.mixing):
            if not scaler.classes:
                unit = f"the logarithm of {solved.name}" if scaler.kind == "log" else solved.name
            else:
                quantity = {"gaussian": "score", "binary": "log-odds", "multiclass": "logit"}[group.likelihood]
                unit = f"the {quantity} of {solved.name}[{scaler.classes[mixing.argmax()]}]"
            yield model, dimension, unit


def _render_calibration(solved: SolvedTarget) -> Iterator[Element]:
    compiled = solved.compiled
    rows = np.flatnonzero(compiled.labelled & ~np.isnan(compiled.labels.pooled).all(axis=0))
    if not len(rows):
        return
    labels = compiled.labels.pooled[:, rows]
    if solved.numeric:
        observed, predicted = labels[0], solved.scores[0, rows]
        prefix = "mean log" if compiled.scaler.kind == "log" else "mean"
        names = f"{prefix} {solved.name}", f"{prefix} label"
    else:
        is_exclusive = compiled.scaler.kind == "class"
        observed, predicted = select_binary_events(labels, solved.probabilities[:, rows], is_exclusive)
        names = "predicted probability", "observed frequency"
    yield HeadingElement(f"{solved.name}: calibration")
    yield plot_calibration(predicted, observed, names, "the labelled rows, which the model was fitted to")


def render_additive_plots(solved: SolvedTarget, dataset: Dataset) -> Iterator[Element]:
    """Yield nothing unless the predictor of `solved` is `additive`."""
    predictor = solved.compiled.predictor
    if not isinstance(predictor, AdditiveParameterization):
        return
    feature_map, scale = predictor.feature_map, solved.compiled.scaler.scale
    latent_names = feature_map.names[len(feature_map.encodings) :]
    columns = [
        replace(encoding, labels=tuple(dataset.get_column(reference).labels))
        if encoding.kind == "ordered"
        else encoding
        for encoding, reference in zip(feature_map.encodings, feature_map.columns, strict=True)
    ]
    columns += [ColumnEncoding(name, "number", ()) for name in latent_names]
    outputs = list(_list_outputs(solved, predictor))
    yield HeadingElement(f"{solved.name}: the additive predictor")
    if len(outputs) > _MAX_OUTPUT_COUNT:
        yield f"The plots show the first {_MAX_OUTPUT_COUNT} of the {len(outputs):,} classes or tags."
    for model, dimension, unit in outputs[:_MAX_OUTPUT_COUNT]:
        column_axes = [_ColumnAxis.from_curve(column, model.describe_curve(k)) for k, column in enumerate(columns)]
        yield _plot_curves(column_axes, dimension, scale, unit)
        if surfaces := model.describe_surfaces()[:_MAX_SURFACE_COUNT]:
            yield _plot_surfaces(surfaces, column_axes, dimension, scale, unit)
    yield from _render_calibration(solved)
