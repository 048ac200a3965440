"""Displays the interface's objects as text, in a notebook, and as an HTML page."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from pohlang import syntax
from pohlang.report.elements import Element, SourceElement
from pohlang.report.text_renderer import render_text


class DisplayMixin:
    def _build_elements(self) -> Iterable[Element]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return render_text(self._build_elements())

    def _repr_html_(self) -> str:
        from pohlang.report.html_renderer import render_fragment

        return render_fragment(self._build_elements())


def render_model_html(caption: str, model: syntax.ParsedModel) -> str:
    from pohlang.report.html_renderer import render_fragment

    return render_fragment([caption, SourceElement(model.text)])


def get_model_path(model: syntax.ParsedModel) -> Path:
    return model.directory / Path(model.file).name


def write_page(
    path: str | PathLike[str], elements: Iterable[Element], models: Sequence[syntax.ParsedModel], inputs: Iterable[Path]
) -> None:
    from pohlang.report.html_renderer import render_page
    from pohlang.tables import atomic_path

    files = list(map(get_model_path, models))
    with atomic_path(path, [*files, *inputs]) as temporary_path:
        temporary_path.write_text(render_page(", ".join(file.name for file in files), elements), encoding="utf-8")
