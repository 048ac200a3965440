"""Renders matplotlib figures as inline SVG, without pyplot and without changing the user's settings."""

import io
import re
import warnings
from collections.abc import Callable
from functools import wraps
from threading import Lock
from typing import Any, Concatenate

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from pohlang.report.elements import FigureElement
from pohlang.report.text_renderer import escape_controls, truncate_text

BLUE, GREY, RED, DARK = "#2a6fb0", "#aab2bd", "#d1493f", "#1c2330"
FIGURE_WIDTH = 8.6  # inches

_RC_PARAMS: Any = {
    "svg.fonttype": "none",  # emit text elements rather than paths, so the browser's fonts cover any script
    "svg.hashsalt": "pohlang",  # makes the output deterministic
    "text.parse_math": False,  # a dollar sign does not start math text
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
}
_lock = Lock()  # matplotlib's rcParams are process-wide


def format_label(text: str, max_length: int = 28) -> str:
    """Escape and truncate a user's `text` for use in a plot."""
    return truncate_text(escape_controls(text), max_length)


def use_plain_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(FuncFormatter(lambda number, _: f"{number:,.8g}".replace("-", "−")))


def add_legend_above(axes: Axes, *entries: Any, column_count: int = 4) -> None:
    axes.legend(*entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=column_count)


def figure_element[**Arguments](
    draw: Callable[Concatenate[Axes, Arguments], str],
) -> Callable[Arguments, FigureElement]:
    """Decorate a function that draws on `axes` and returns a caption, so that it returns a `FigureElement`."""

    @wraps(draw)
    def render_figure(*arguments: Arguments.args, **options: Arguments.kwargs) -> FigureElement:
        with _lock, matplotlib.rc_context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(_RC_PARAMS)
            figure, buffer = Figure((FIGURE_WIDTH, 3.8), layout="constrained"), io.StringIO()
            caption = draw(figure.add_subplot(), *arguments, **options)
            empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            FigureCanvasSVG(figure).print_figure(buffer, format="svg", metadata=empty_metadata)
        # Within HTML, the prologue and the namespaces are not needed.
        attributes, _, rest = buffer.getvalue().partition("<svg")[2].partition(">")
        attributes = re.sub(r' xmlns[^=]*="[^"]*"', "", attributes)
        return FigureElement(f'<svg role="img"{attributes}>{rest}', caption)

    return render_figure
