"""A parsed model."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pohlang import syntax
from pohlang.api.calls import call_context, emit_warnings
from pohlang.api.display import render_model_html
from pohlang.check import check_model
from pohlang.check.audited_columns import is_audit_only
from pohlang.check.typed_ast import CheckedModel
from pohlang.data import Dataset, build_dataset, open_sources
from pohlang.errors import UsageError
from pohlang.runtime.formatting import format_count

if TYPE_CHECKING:
    from pohlang.api.audit import Audit
    from pohlang.api.program import Program
    from pohlang.api.scores import Evaluation, Tuning
    from pohlang.api.sensitivity import Sensitivity

type ParamOverrides = Mapping[str, float | str] | None
type DataOverrides = Mapping[str, Any] | None


def validate_seed(seed: int) -> int:
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise UsageError(f"{seed!r} is not a seed", hint=f"give a whole number from 0 to {2**32 - 1}")
    return int(seed)


class Model:
    """A parsed model, not yet bound to data. Create one with `pohlang.load` or `pohlang.parse`."""

    def __init__(self, parsed: syntax.ParsedModel) -> None:
        self.parsed = parsed

    @property
    def text(self) -> str:
        return self.parsed.text

    def __repr__(self) -> str:
        return f"<pohlang.Model {self.parsed.file}: {format_count(len(self.parsed.statements), 'statement')}>"

    def _repr_html_(self) -> str:
        return render_model_html(self.parsed.file, self.parsed)

    def _bind(
        self, frame: Any, data: DataOverrides, params: ParamOverrides, for_audit: bool = False
    ) -> tuple[CheckedModel, Dataset]:
        sources = open_sources(self.parsed, frame, data)
        checked_model = check_model(self.parsed, sources, params, for_audit)
        return checked_model, build_dataset(checked_model, sources)

    def check(
        self,
        frame: Any = None,
        *,
        data: DataOverrides = None,
        params: ParamOverrides = None,
        threads: int | None = None,
    ) -> int:
        """Raise every error in the model and its data without solving, or return the row count."""
        with call_context(threads):
            _, dataset = self._bind(frame, data, params, is_audit_only(self.parsed))
        emit_warnings(dataset.warnings)
        return len(dataset)

    def audit(
        self,
        frame: Any = None,
        *,
        data: DataOverrides = None,
        params: ParamOverrides = None,
        limit: int = 10_000,
        seed: int = 0,
        threads: int | None = None,
    ) -> Audit:
        """Count the data's violations of each rule and bound, and list the `limit` largest of each. Solve nothing."""
        with call_context(threads):
            checked_model, dataset = self._bind(frame, data, params, for_audit=True)
            from pohlang.api.audit import Audit
            from pohlang.audit.model_audit import audit_statements
            from pohlang.compile.context import CompilationContext

            context = CompilationContext(checked_model, dataset, validate_seed(seed))
            audit = Audit(context, audit_statements(context, limit), self.parsed)
        emit_warnings(context.warnings)
        return audit

    def compile(
        self,
        frame: Any = None,
        *,
        data: DataOverrides = None,
        params: ParamOverrides = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> Program:
        """Bind the model to its data, and return a `Program`.

        `frame` replaces the main table, and `data` the other files by name; each is a pandas, polars or Arrow
        table, a dict of arrays, or a path. `params` overrides the values of `param` statements.
        """
        with call_context(threads):
            checked_model, dataset = self._bind(frame, data, params)
            from pohlang.api.program import Program
            from pohlang.compile.context import CompilationContext

            return Program(self.parsed, CompilationContext(checked_model, dataset, validate_seed(seed)), threads)

    def evaluate(
        self,
        frame: Any = None,
        *,
        data: DataOverrides = None,
        params: ParamOverrides = None,
        seed: int = 0,
        threads: int | None = None,
        cluster: str | None = None,
    ) -> Evaluation:
        """Cross-validate the model without tuning. `cluster` is the address of a Dask scheduler."""
        from pohlang.api.scores import Evaluation
        from pohlang.evaluation.cross_validation import cross_validate
        from pohlang.evaluation.executors import open_executor
        from pohlang.evaluation.experiment import Experiment

        with call_context(threads):
            experiment = Experiment.from_model(*self._bind(frame, data, params), validate_seed(seed))
            with open_executor(cluster) as executor:
                evaluation = cross_validate(self.parsed, experiment, executor)
        emit_warnings(evaluation.warnings)
        return Evaluation(**vars(evaluation))

    def tune(
        self,
        frame: Any = None,
        *,
        data: DataOverrides = None,
        params: ParamOverrides = None,
        seed: int = 0,
        threads: int | None = None,
        cluster: str | None = None,
    ) -> Tuning:
        """Search the `tune` values by nested cross-validation. Params set in `params` are not searched."""
        from pohlang.api.scores import Tuning
        from pohlang.evaluation.executors import open_executor
        from pohlang.evaluation.nested_search import run_nested_search
        from pohlang.evaluation.parameter_grid import build_parameter_grid

        with call_context(threads):
            sources = open_sources(self.parsed, frame, data)
            settings, experiment = build_parameter_grid(self.parsed, sources, params or {}, validate_seed(seed))
            with open_executor(cluster) as executor:
                tuning = run_nested_search(self.parsed, experiment, settings, executor)
        emit_warnings(tuning.warnings)
        return Tuning(**vars(tuning))

    def sensitivity(
        self,
        frame: Any = None,
        *,
        factor: float = 2,
        draws: int = 200,
        data: DataOverrides = None,
        params: ParamOverrides = None,
        seed: int = 0,
        threads: int | None = None,
        cluster: str | None = None,
    ) -> Sensitivity:
        """Compile the model, and return `Program.sensitivity`: each row's rank interval under random weights."""
        program = self.compile(frame, data=data, params=params, seed=seed, threads=threads)
        return program.sensitivity(factor, draws, cluster)


def load(path: str | PathLike[str]) -> Model:
    """Read the `.poh` file at `path`. Paths in it are relative to its directory."""
    return Model(syntax.load(Path(path)))


def parse(text: str) -> Model:
    """Parse the model `text`. Paths in it are relative to the working directory."""
    return Model(syntax.parse(text))
