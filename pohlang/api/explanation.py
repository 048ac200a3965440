"""The explanation of one row's value."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from pohlang import syntax
from pohlang.api.display import DisplayMixin
from pohlang.explain.accounts import Account, Pull
from pohlang.report.elements import Element
from pohlang.report.explanation_text import render_accounts
from pohlang.report.text_renderer import split_source_lines


@dataclass(frozen=True, repr=False)
class Explanation(DisplayMixin):
    """The result of `Solution.explain`: one account for each target, and for each relevant class or tag.

    `label`, `value` and `pulls` are those of the first account.
    """

    id: str
    accounts: tuple[Account, ...]
    rows: int
    model: syntax.ParsedModel

    @property
    def label(self) -> float | str | None:
        return self.accounts[0].label

    @property
    def value(self) -> float | str:
        return self.accounts[0].value

    @property
    def pulls(self) -> tuple[Pull, ...]:
        return self.accounts[0].pulls

    def summary(self) -> dict[str, Any]:
        """Return the first account as JSON-serializable data, with the remaining ones under `others`."""
        first, *others = map(asdict, self.accounts)
        return {"id": self.id, **first, "others": others}

    def _build_elements(self) -> Iterable[Element]:
        return render_accounts(self.id, self.accounts, self.rows, split_source_lines(self.model.text))
