"""Renders elements as HTML: a fragment for a notebook, or a self-contained page."""

from collections.abc import Iterable
from html import escape

from pohlang.report.elements import Element, FigureElement, HeadingElement, SourceElement, TableElement
from pohlang.report.text_renderer import escape_controls, format_cell, split_source_lines, truncate_text

_MAX_PAGE_BYTES = 1_800_000
_MAX_ROW_COUNT = 200
_MAX_CELL_LENGTH = 160
_MAX_PARAGRAPH_LENGTH = 2_000
_MAX_SOURCE_LENGTH = 20_000

# Colours are inherited or translucent, so a fragment suits a dark notebook too.
_STYLE = """
.poh h3{font-size:1.05em;margin:1.6em 0 .5em}
.poh p{margin:.35em 0;overflow-wrap:anywhere}
.poh .grid{overflow-x:auto;margin:.9em 0}
.poh table{border-collapse:collapse;font-variant-numeric:tabular-nums}
.poh th,.poh td{padding:.25em .8em;text-align:left;border-bottom:1px solid #8883}
.poh th{border-bottom-color:#8889;font-weight:600;vertical-align:bottom}
.poh .n{text-align:right}
.poh td.n{white-space:nowrap}
.poh .source pre{background:#f5f6f8;color:#1c2330;padding:1em;border-radius:6px;white-space:pre-wrap;font-size:.9em}
.poh .source .linenos{color:#8a93a3;margin-right:1em;user-select:none}
.poh figure{margin:1em 0}
.poh figcaption{opacity:.75;font-size:.9em}
.poh svg{max-width:100%;height:auto}
"""
_PAGE_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#1c2330;background:#fff;max-width:58em;margin:2em auto;padding:0 1.2em}
h1{font-size:1.6em;margin:0 0 .4em;overflow-wrap:anywhere}
body .poh h3{font-size:1.2em;margin-top:2em;padding-bottom:.2em;border-bottom:2px solid #2a6fb0}
"""


def _escape_text(text: str, max_length: int = _MAX_PARAGRAPH_LENGTH) -> str:
    return escape(escape_controls(truncate_text(text, max_length)))


def _render_table(table: TableElement) -> str:
    classes = [' class="n"' * numeric for numeric in table.is_numeric_column]
    rows = [
        "".join(
            f"<{tag}{css_class}>{_escape_text(format_cell(cell, table.digits), _MAX_CELL_LENGTH)}</{tag}>"
            for cell, css_class in zip(cells, classes, strict=True)
        )
        for tag, cells in [("th", table.headers), *(("td", row) for row in table.rows[:_MAX_ROW_COUNT])]
    ]
    overflow_note = f"<p>and {len(table.rows) - _MAX_ROW_COUNT:,} more lines</p>" * (len(table.rows) > _MAX_ROW_COUNT)
    return f'<div class="grid"><table><tr>{"</tr><tr>".join(rows)}</tr></table>{overflow_note}</div>'


def _render_source(source: SourceElement) -> str:
    from pygments import highlight
    from pygments.formatters.html import HtmlFormatter

    from pohlang.syntax.highlight import PohLexer

    text = "\n".join(map(escape_controls, split_source_lines(truncate_text(source.text, _MAX_SOURCE_LENGTH)))).rstrip()
    formatter = HtmlFormatter(cssclass="source", linenos="inline")
    token_styles = "".join(formatter.get_token_style_defs(".poh .source"))
    return f"<style>{token_styles}</style>{highlight(text, PohLexer(stripnl=False), formatter)}"


def _render_element(element: Element) -> str:
    if isinstance(element, str):
        return f"<p>{_escape_text(element)}</p>"
    if isinstance(element, HeadingElement):
        return f"<h3>{_escape_text(element.text)}</h3>"
    if isinstance(element, FigureElement):
        return f"<figure>{element.svg}<figcaption>{_escape_text(element.caption)}</figcaption></figure>"
    return _render_table(element) if isinstance(element, TableElement) else _render_source(element)


def _render_body(elements: Iterable[Element]) -> str:
    fragments, byte_count = [], 0
    for markup in map(_render_element, elements):
        byte_count += len(markup.encode())
        if byte_count > _MAX_PAGE_BYTES:
            fragments.append("<p>The rest is left out, to keep this page small.</p>")
            break
        fragments.append(markup)
    return '<div class="poh">\n' + "\n".join(fragments) + "\n</div>"


def render_fragment(elements: Iterable[Element]) -> str:
    # Without these classes, a notebook would typeset the text between two dollar signs as mathematics.
    return f'<style>{_STYLE}</style><div class="tex2jax_ignore mathjax_ignore">{_render_body(elements)}</div>'


def render_page(title: str, elements: Iterable[Element]) -> str:
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{_escape_text(title)}</title><style>{_STYLE}{_PAGE_STYLE}</style></head>\n"
        f"<body><h1>{_escape_text(title)}</h1>\n{_render_body(elements)}\n</body></html>\n"
    )
