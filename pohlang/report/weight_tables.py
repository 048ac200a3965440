"""Renders learned weights, and the summary of a sensitivity analysis."""

from collections.abc import Iterator, Mapping
from typing import Any

from pohlang.report.elements import Element, TableElement
from pohlang.runtime.formatting import format_count, format_number


def format_learned_weights(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yield a line for each `weight auto` in the summary of a solution."""
    for name, weight in summary["weights"].items():
        line = f"{name}: learned weight {format_number(weight, 3)}"
        is_unsupported = name in summary["unsupported_weights"]
        yield (
            f"{line}; it is at or near zero, because the held-out data does not support it" if is_unsupported else line
        )


def render_sensitivity(summary: Mapping[str, Any]) -> Iterator[Element]:
    factor = format_number(summary["factor"], 4)
    yield (
        f"Ranks of {format_count(summary['rows'], 'row')} in {format_count(summary['draws'], 'draw')}, with each "
        f"weight multiplied by 1/{factor} to {factor}, in {summary['seconds']:.2f} s"
    )
    for name, target in summary["targets"].items():
        yield (
            f"{name}: the width of the 90% rank interval has median {target['median_width']:,g} "
            f"and maximum {target['max_width']:,}"
        )
        if target["most_influential"] is None:
            yield f"{name}: no weight moves the ranks"
            continue
        yield f"{name}: the weight of {target['most_influential']} moves the ranks most"
        rows = [
            (weight, summary["weights"][weight], round(change, 2)) for weight, change in target["influence"].items()
        ]
        yield TableElement(("statement", "weight", f"RMS rank change at {factor} × weight"), rows, 4)
