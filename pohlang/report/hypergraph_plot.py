"""A small model's partial-order hypergraph: rows by their value, hyperedges as regions and rules as arrows."""

from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch, Polygon

from pohlang.check import typed_ast
from pohlang.compile.classes import get_output_index
from pohlang.compile.context import CompilationContext
from pohlang.compile.rule_analysis import find_equality_columns, find_rule_edges
from pohlang.explain.accounts import get_displayed_scores
from pohlang.explain.partner_search import ACTIVE_TOLERANCE, compute_pair_violations
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.report.elements import FigureElement
from pohlang.report.figure import DARK, FIGURE_WIDTH, RED, add_legend_above, figure_element, format_label
from pohlang.results.solved_target import SolvedTarget
from pohlang.runtime.formatting import format_number

MAX_ROW_COUNT = 60
_MAX_RULE_COUNT = 4
_MAX_FAMILY_COUNT = 3
_MAX_REGION_COUNT = 200
_MAX_ARROW_COUNT = 90  # per rule, separately for satisfied and violated pairs
_ROW_SPACING = 0.24  # inches between rows
_REGION_COLORS = ("#e8912d", "#2aa6b8", "#a06cc9", "#79a83a", "#d9739f", "#b8a02a")
_RULE_COLORS = (DARK, "#2a6fb0", "#2f8f5b", "#8155ba")


class _PlottedFamily(NamedTuple):
    name: str
    sets: Sequence[Ints]
    rules: list[typed_ast.RuleStatement]

    @property
    def max_degree(self) -> int:
        """The largest number of hyperedges that contain one row."""
        return int(np.bincount(np.concatenate(self.sets)).max()) if self.sets else 0


def _select_rules(solved: SolvedTarget) -> list[typed_ast.RuleStatement]:
    """Return the first rules that order the same output as the first rule."""
    rules, scaler = solved.compiled.statement.rules, solved.compiled.scaler
    return [rule for rule in rules if get_output_index(rule, scaler) == get_output_index(rules[0], scaler)][
        :_MAX_RULE_COUNT
    ]


def _collect_families(solved: SolvedTarget, context: CompilationContext) -> list[_PlottedFamily]:
    """Return the groups of the rules' `=` atoms and the target's hyperedges, each with its rules."""
    families: dict[str, _PlottedFamily] = {}

    def get_edge_family(name: str) -> _PlottedFamily:
        graph = context.get_hypergraph(name)
        sets = {
            tuple(sorted(graph.indices[start:end])) for start, end in pairwise(graph.indptr[: _MAX_REGION_COUNT + 1])
        }
        return families.setdefault(
            name, _PlottedFamily(name, [np.array(rows) for rows in sorted(sets) if len(rows) > 1], [])
        )

    for rule in _select_rules(solved):
        equality_columns = find_equality_columns(rule)
        groups = context.dataset.encode_groups(equality_columns)
        name = f"same {', '.join(column.name for column in equality_columns)}" if equality_columns else ""
        sets = [
            np.flatnonzero(groups == group)
            for group in np.flatnonzero(np.bincount(groups + 1)[1:] > 1)
            if equality_columns
        ]
        edges = find_rule_edges(rule)
        (
            get_edge_family(edges[0]) if edges else families.setdefault(name, _PlottedFamily(name, sets, []))
        ).rules.append(rule)
    for name in (name for smooth in solved.compiled.statement.smooths for name in smooth.graphs):
        if name in context.model.edges:
            get_edge_family(name)
    return [family for family in families.values() if family.sets or family.rules][:_MAX_FAMILY_COUNT]


def plot_hypergraphs(solved: SolvedTarget, context: CompilationContext) -> list[FigureElement]:
    """Return one figure for each family of hyperedges, or none above `MAX_ROW_COUNT` rows."""
    is_small = len(context.dataset) <= MAX_ROW_COUNT
    return [
        _plot_family(family, solved, context) for family in (_collect_families(solved, context) if is_small else ())
    ]


def _compute_x_positions(family: _PlottedFamily, ranks: Ints) -> Floats:
    """Return x positions in [0, 1] that keep the rows of a hyperedge close together."""
    if family.max_degree <= 1:  # a vertical strip for each group
        strips = np.full(len(ranks), len(family.sets))
        for strip, rows in enumerate(family.sets):
            strips[rows] = strip
        rank_in_strip = ((strips[:, None] == strips) & (ranks < ranks[:, None])).sum(axis=1)
        return (strips + 0.5 + 0.27 * np.sin(2.4 * rank_in_strip)) / (strips.max() + 1)
    affinity = np.full((len(ranks), len(ranks)), 1e-4)
    for rows in family.sets:
        affinity[np.ix_(rows, rows)] += 1 / len(rows)
    fiedler = np.linalg.eigh(np.diag(affinity.sum(axis=1)) - affinity)[1][:, 1]
    return (np.argsort(np.argsort(fiedler)) + 0.5) / len(ranks)


def _compute_padded_hull(points: Floats, padding: float) -> Floats:
    """Return the convex hull of `points`, dilated by `padding`."""
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    directions = np.column_stack((np.cos(angles), np.sin(angles)))
    farthest = points[(directions @ points.T).argmax(axis=1)]
    corners = np.stack((farthest, np.roll(farthest, -1, axis=0)), axis=1) + padding * directions[:, None]
    flat = corners.reshape(-1, 2)
    return flat[(flat != np.roll(flat, 1, axis=0)).any(axis=1)]


def _select_covering_pairs(pairs: Bools, ranks: Ints) -> Iterator[tuple[int, int]]:
    """Yield the `pairs` that do not follow by transitivity through an intermediate row, the shortest first."""
    down = ranks[:, None] < ranks[None, :]
    chains = [(pairs & direction).astype(int) for direction in (down, ~down)]
    first, second = np.nonzero(pairs & (sum(chain @ chain for chain in chains) == 0))
    shortest = np.argsort(abs(ranks[first] - ranks[second]), kind="stable")[:_MAX_ARROW_COUNT]
    return zip(first[shortest], second[shortest], strict=True)


def _draw_arrows(
    axes: Axes,
    rule: typed_ast.RuleStatement,
    rule_index: int,
    pairs: Floats,
    violations: Floats,
    points: Floats,
    ranks: Ints,
) -> None:
    is_equality, broken = rule.head.operator == "=", (pairs > 0) & (violations > ACTIVE_TOLERANCE)
    satisfied, connection_style = (pairs > 0) & ~broken, f"arc3,rad={0.08 + 0.1 * rule_index}"
    if is_equality:  # each pair once
        satisfied &= ~broken.T & (ranks[:, None] < ranks[None, :])
    for selected, color, dashes in ((satisfied, _RULE_COLORS[rule_index], "-"), (broken, RED, (0, (3, 1.5)))):
        for first, second in _select_covering_pairs(selected, ranks):
            arrow = FancyArrowPatch(
                points[first], points[second], arrowstyle="-" if is_equality else "-|>", mutation_scale=9, shrinkA=4,
                shrinkB=4, connectionstyle=connection_style, color=color, linestyle=dashes, linewidth=0.9,
            )  # fmt: skip
            axes.add_artist(arrow).set_in_layout(False)


@figure_element
def _plot_family(axes: Axes, family: _PlottedFamily, solved: SolvedTarget, context: CompilationContext) -> str:
    rules, rows = family.rules, range(len(context.dataset))
    output = get_output_index(rules[0], solved.compiled.scaler) if rules else 0
    scores = get_displayed_scores(solved, output)
    upward = [
        np.array([next(compute_pair_violations(rule, solved, context, row))[1:] for row in rows]) for rule in rules
    ]
    above = sum(
        (rule_pairs[:, 0].sum(axis=1) for rule_pairs in upward), np.zeros(len(rows))
    )  # orders tied rows as the rules would
    ranks = np.argsort(np.lexsort((-above, -scores)))
    # both in inches, so that regions have an equal aspect ratio
    width, height = FIGURE_WIDTH - 1.8, _ROW_SPACING * (len(rows) + 1.6)
    points = np.column_stack((0.3 + (width - 0.6) * _compute_x_positions(family, ranks), _ROW_SPACING * (ranks + 1.3)))
    legend_entries: dict[str, Patch | Line2D] = {}
    for members, color in zip(family.sets, cycle(_REGION_COLORS), strict=False):
        face, edge = to_rgba(color, 0.2 / family.max_degree**0.5), to_rgba(color, 0.7)
        region = Polygon(
            _compute_padded_hull(points[members], 0.15), facecolor=face, edgecolor=edge, linewidth=0.8, zorder=0.6
        )
        axes.add_artist(region)
        legend_entries.setdefault(f"a hyperedge of {format_label(family.name)}", region)
    for rule_index, rule in enumerate(rules):
        _draw_arrows(axes, rule, rule_index, upward[rule_index][:, 0], upward[rule_index][:, 1], points, ranks)
        legend_entries[f"{format_label(rule.name)}, met"] = Line2D([], [], color=_RULE_COLORS[rule_index], linewidth=1)
    if rules:
        legend_entries["broken"] = Line2D([], [], color=RED, linewidth=1, linestyle="--")
    axes.plot(*points.T, "o", color=DARK, markersize=5)
    axes.set_yticks(
        points[:, 1], [f"{format_label(context.dataset.get_id(k), 20)}: {format_number(scores[k], 4)}" for k in rows]
    )
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], axisbelow=True)
    axes.grid(axis="y", color="#eef0f3")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.figure.set_size_inches(FIGURE_WIDTH, height + 0.7)  # type: ignore[union-attr]
    add_legend_above(axes, list(legend_entries.values()), list(legend_entries), column_count=3)
    subject = solved.name if solved.numeric else f"the score of {solved.compiled.scaler.classes[output]}"
    arrows = " An arrow starts at the row that should be higher. Those that follow from others are left out."
    regions = " Where regions overlap, one may also cover rows that are not its members."
    return f"Rows in the order of {subject}.{arrows * bool(rules)}{regions * (family.max_degree > 1)}"
