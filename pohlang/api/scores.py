"""The results of evaluating, comparing and tuning, with their text and HTML forms."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from pohlang.api.display import DisplayMixin, write_page
from pohlang.evaluation.results import ComparisonResult, EvaluationResult, TuningResult
from pohlang.report import evaluation_tables
from pohlang.report.elements import Element


class Evaluation(DisplayMixin, EvaluationResult):
    def _build_elements(self) -> Iterable[Element]:
        return evaluation_tables.render_evaluation(self)

    def _build_page_elements(self) -> Iterable[Element]:
        return self._build_elements()

    def report(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML report to `path`."""
        from pohlang.report.evaluation_plots import render_evaluation_plots

        elements = [*self._build_page_elements(), *render_evaluation_plots({Path(self.model.file).name: self})]
        write_page(path, elements, [self.model], self.inputs)


class Tuning(Evaluation, TuningResult):
    def _build_elements(self) -> Iterable[Element]:
        return evaluation_tables.render_tuning(self)

    def _build_page_elements(self) -> Iterable[Element]:
        from pohlang.report.evaluation_plots import render_candidate_plots

        return [*self._build_elements(), *render_candidate_plots(self)]


class Comparison(DisplayMixin, ComparisonResult):
    def _build_elements(self) -> Iterable[Element]:
        return evaluation_tables.render_comparison(self)

    def report(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML report to `path`."""
        from pohlang.report.evaluation_plots import render_evaluation_plots

        elements = [
            *self._build_elements(),
            *render_evaluation_plots(dict(zip(self.names, self.evaluations, strict=True))),
        ]
        write_page(path, elements, [evaluation.model for evaluation in self.evaluations], self.inputs)
