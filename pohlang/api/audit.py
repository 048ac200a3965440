"""The result of an audit."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike

from pohlang import syntax
from pohlang.api.display import DisplayMixin, write_page
from pohlang.audit.model_audit import ModelAudit
from pohlang.report.audit_page import render_audit_page, render_audit_summary
from pohlang.report.elements import Element
from pohlang.report.summaries import render_preview


@dataclass(frozen=True, eq=False, repr=False)
class Audit(ModelAudit, DisplayMixin):
    """The result of `Model.audit`."""

    parsed: syntax.ParsedModel

    def report(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML report to `path`."""
        write_page(path, render_audit_page(self, self.parsed.text), [self.parsed], self.context.dataset.inputs)

    def _build_elements(self) -> Iterable[Element]:
        return [*render_audit_summary(self.summary()), *(render_preview(self.table) if self.broken else ())]
