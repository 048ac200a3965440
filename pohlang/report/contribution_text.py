"""Renders the contributions of an `additive` predictor's columns to one row."""

from collections.abc import Iterator

import numpy as np

from pohlang.explain.contributions import AdditiveBreakdown
from pohlang.report.elements import Element, HeadingElement, TableElement
from pohlang.runtime.formatting import format_number

_MAX_CONTRIBUTION_COUNT = 20
_SIGNIFICANT_DIGITS = 4


def _format_input(cell: float | str | None) -> str:
    return "(empty)" if cell is None else cell if isinstance(cell, str) else format_number(cell)


def _describe_total(breakdown: AdditiveBreakdown, is_logarithm: bool) -> str:
    def format_effect(effect: float) -> str:
        if is_logarithm:
            return f"by {format_number(np.exp(effect), _SIGNIFICANT_DIGITS)}"
        return "+" * (effect > 0) + format_number(effect)

    total = sum(entry.contribution for entry in breakdown.contributions)
    mean, verb = (np.exp(breakdown.mean), "multiply that") if is_logarithm else (breakdown.mean, "add")
    free = "" if breakdown.free is None else f", and its free part {format_effect(breakdown.free)}"
    return f"An average row gets {format_number(mean)}. This row's columns {verb} {format_effect(total)}{free}."


def render_contributions(breakdown: AdditiveBreakdown, scale: str) -> Iterator[Element]:
    """`scale` names what the contributions add up to. Those of a logarithm are shown as factors."""
    is_logarithm = scale == "logarithm"
    yield HeadingElement(f"Contributions to the {'value' if is_logarithm else scale}")
    yield _describe_total(breakdown, is_logarithm)
    largest = sorted(breakdown.contributions, key=lambda entry: -abs(entry.contribution))
    rows = [
        (" × ".join(entry.columns), ", ".join(map(_format_input, entry.inputs)), entry.contribution)
        for entry in largest[:_MAX_CONTRIBUTION_COUNT]
    ]
    if omitted := largest[_MAX_CONTRIBUTION_COUNT:]:
        rows.append((f"({len(omitted):,} more)", "", sum(entry.contribution for entry in omitted)))
    if is_logarithm:
        rows = [(name, cells, float(np.exp(contribution))) for name, cells, contribution in rows]
    yield TableElement(("column", "this row", "multiplies by" if is_logarithm else "adds"), rows, _SIGNIFICANT_DIGITS)
