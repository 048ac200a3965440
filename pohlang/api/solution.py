"""A solved model: its values, explanations, report and saved fit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING

from pohlang import syntax
from pohlang.api.calls import call_context, require_known_name
from pohlang.api.display import DisplayMixin, get_model_path, write_page
from pohlang.data.kept_columns import insert_kept_columns
from pohlang.errors import UsageError
from pohlang.report.elements import Element
from pohlang.report.summaries import render_preview, render_summary
from pohlang.results.model_solution import ModelSolution

if TYPE_CHECKING:
    import pyarrow as pa

    from pohlang.api.explanation import Explanation
    from pohlang.explain.gradients import TermGradients


@dataclass(frozen=True, eq=False, repr=False)
class Solution(ModelSolution, DisplayMixin):
    """The result of `Program.solve`."""

    parsed: syntax.ParsedModel
    threads: int | None
    kept_columns: tuple[str, ...] = ()
    has_details: bool = False

    def _build_table(self) -> pa.Table:
        """Return the id column, the kept columns, each target's columns and then its details."""
        table, dataset = super()._build_table(), self.context.dataset
        with call_context(self.threads):
            if self.has_details:
                from pohlang.explain.details import append_detail_columns

                table = append_detail_columns(table, self._term_gradients.values(), dataset)
            return insert_kept_columns(table, self.kept_columns, dataset) if self.kept_columns else table

    @cached_property
    def _term_gradients(self) -> dict[str, TermGradients]:
        from pohlang.explain.gradients import TermGradients

        return {name: TermGradients(target) for name, target in self.targets.items()}

    def explain(self, id: str | int, target: str | None = None) -> Explanation:
        """Explain the value of the row `id`, for `target` or for all targets. Additional solves are cached."""
        from pohlang.api.explanation import Explanation
        from pohlang.explain.accounts import explain_row

        if not self.targets:
            raise UsageError("the model has no target, so no row has a value to explain", hint="a `fit` declares one")
        names = self.targets if target is None else [require_known_name(target, self.targets, "target")]
        dataset = self.context.dataset
        row = dataset.find_row(str(id))
        with call_context(self.threads):
            accounts = [
                account for name in names for account in explain_row(self._term_gradients[name], self.context, row)
            ]
        return Explanation(dataset.get_id(row), tuple(accounts), len(dataset), self.parsed)

    def report(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML report to `path`."""
        from pohlang.report.solution_page import render_solution_page

        with call_context(self.threads):
            elements = render_solution_page(self, self.parsed, self._term_gradients)
            write_page(path, elements, [self.parsed], self.context.dataset.inputs)

    def pairs(self, name: str, top: int | None = None) -> pa.Table:
        """Return predictions for the pairs whose value is empty, or for each row's `top` best unlisted pairs."""
        from pohlang.results.pair_output import build_pair_table

        compared_targets = self.context.model.targets_by_compared_pairs
        if name in compared_targets and (comparison := self.targets[compared_targets[name].name].comparison):
            if top is not None:
                raise UsageError(f"--top needs a `factor`, and `{name}` is a comparison", hint="omit --top")
            return comparison.build_pair_table(self.context.dataset)
        require_known_name(name, self.context.model.factors, "factor")
        if top is not None and top < 1:
            raise UsageError(f"top must be at least 1, not {top}")
        with call_context(self.threads):
            return build_pair_table(self.context.get_factor(name), self.context.dataset, name, top)

    def save(self, path: str | PathLike[str]) -> None:
        """Save the fit to `path`, for `pohlang.load_fit` and `poh predict`."""
        from pohlang.inference.freezing import freeze_solution
        from pohlang.inference.intervals import attach_held_out_errors
        from pohlang.serialization.archive import write_archive
        from pohlang.serialization.model_codec import serialize_model

        with call_context(self.threads):
            inputs = get_model_path(self.parsed), *self.context.dataset.inputs
            fitted_model = attach_held_out_errors(freeze_solution(self, self.parsed), self)
            write_archive(serialize_model(fitted_model), path, inputs)

    def _build_elements(self) -> Iterable[Element]:
        with call_context(self.threads):
            return [*render_summary(self.summary()), *(render_preview(self.table) if self.targets else ())]
