"""The result of a sensitivity analysis, with its text and HTML forms."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike

from pohlang import syntax
from pohlang.api.display import DisplayMixin, write_page
from pohlang.report.elements import Element, HeadingElement, SourceElement
from pohlang.report.summaries import format_warnings
from pohlang.report.weight_tables import render_sensitivity
from pohlang.weights.sensitivity import SensitivityResult


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(SensitivityResult, DisplayMixin):
    """The result of `Model.sensitivity`."""

    parsed: syntax.ParsedModel

    def _build_elements(self) -> Iterable[Element]:
        return render_sensitivity(self.summary())

    def report(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML report to `path`."""
        from pohlang.report.sensitivity_plots import render_sensitivity_plots

        elements = [
            *self._build_elements(),
            *format_warnings(self.warnings),
            *render_sensitivity_plots(self),
            HeadingElement("The model"),
            SourceElement(self.parsed.text),
        ]
        write_page(path, elements, [self.parsed], self.context.dataset.inputs)
