"""Everything needed to solve a model with some folds held out, in this process or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pohlang.check import typed_ast
from pohlang.check.named_weights import has_auto_weights
from pohlang.check.typed_ast import MAIN_TABLE, CheckedModel
from pohlang.compile.cache import CompilationCache
from pohlang.compile.cache_keys import build_cache_key
from pohlang.compile.context import CompilationContext
from pohlang.compile.lower_target import get_referenced_graphs
from pohlang.data import Dataset
from pohlang.errors import ModelError, PohError, attach_span
from pohlang.evaluation.auto_weights import LearningResult, resolve_auto_weights
from pohlang.evaluation.executors import Executor
from pohlang.evaluation.leakage import find_columns_to_mask
from pohlang.evaluation.row_task import RowEvaluationTask
from pohlang.evaluation.task import EvaluationTask
from pohlang.numerics.types import Bools

type FoldSet = frozenset[tuple[int, int]]  # each fold as (task index, fold index)
type ColumnsByTask = tuple[tuple[typed_ast.ColumnRef, ...], ...]

_DEFAULT_METRICS = {
    "number": ("rmse", "mae", "tau", "rho"),
    "log": ("rmse", "mae", "tau", "rho"),
    "class": ("error", "logloss", "f1_macro"),
    "tags": ("f1_micro", "f1_macro"),
}


def get_evaluate_statements(model: CheckedModel, dataset: Dataset) -> tuple[typed_ast.EvaluateStatement, ...]:
    """Return the model's `evaluate` statements. The default is one for each labelled target, or else each factor."""
    if model.evaluations:
        return model.evaluations
    statements = [
        typed_ast.EvaluateStatement(name, _DEFAULT_METRICS[target.kind], span=target.span)
        for name, target in model.targets.items()
        if any(isinstance(fit.to, typed_ast.ColumnRef) for fit in target.fits)
    ]
    statements += [
        typed_ast.EvaluateStatement(name, ("logloss", "brier"), span=target.span)
        for name, target in model.targets_by_compared_pairs.items()
    ]
    for name, factor in () if statements else model.factors.items():
        value = dataset.get_pairs(name).value
        metrics = ("auc",) if value is None else ("error", "logloss") if value.labels else ("rmse", "mae")
        statements.append(typed_ast.EvaluateStatement(name, metrics, span=factor.span))
    if not statements:
        target = next(iter(model.targets.values()))
        hint = f"name the truth, as in `evaluate {target.name} against COL by tau`"
        raise ModelError(f"`{target.name}` has no labels to score against", target.span, hint)
    return tuple(statements)


def build_tasks(model: CheckedModel, dataset: Dataset, seed: int) -> tuple[EvaluationTask, ...]:
    tasks: list[EvaluationTask] = []
    for statement in get_evaluate_statements(model, dataset):
        with attach_span(statement.span):
            if statement.subject in model.targets:
                tasks.append(RowEvaluationTask.from_statement(statement, model, dataset, seed))
            elif target := model.targets_by_compared_pairs.get(statement.subject):
                from pohlang.evaluation.game_task import GameEvaluationTask

                tasks.append(GameEvaluationTask.from_statement(statement, target, dataset, seed))
            else:
                from pohlang.evaluation.pair_task import PairEvaluationTask

                tasks.append(PairEvaluationTask.from_statement(statement, dataset, seed))
    return tuple(tasks)


@dataclass(frozen=True, eq=False)
class CandidateModel:
    """The model under one setting of its params."""

    model: CheckedModel
    dataset: Dataset
    masked_columns: ColumnsByTask

    @classmethod
    def from_model(cls, model: CheckedModel, dataset: Dataset) -> CandidateModel:
        statements = get_evaluate_statements(model, dataset)
        return cls(model, dataset, tuple(find_columns_to_mask(statement, model, dataset) for statement in statements))


@dataclass(frozen=True, eq=False)
class Experiment:
    reported_tasks: tuple[EvaluationTask, ...]
    candidates: tuple[CandidateModel, ...]
    seed: int
    inner_cv_tasks: tuple[EvaluationTask, ...] = ()  # the first task with other folds, if tuning needs it
    cache: CompilationCache = field(default_factory=CompilationCache)

    @classmethod
    def from_model(cls, model: CheckedModel, dataset: Dataset, seed: int) -> Experiment:
        candidate = CandidateModel.from_model(model, dataset)
        return cls(build_tasks(model, dataset, seed), (candidate,), seed)

    @property
    def tasks(self) -> tuple[EvaluationTask, ...]:
        return self.reported_tasks + self.inner_cv_tasks

    def _get_masked_columns(self, candidate: CandidateModel) -> ColumnsByTask:
        return candidate.masked_columns + candidate.masked_columns[: len(self.inner_cv_tasks)]

    @cached_property
    def needs_masking(self) -> list[bool]:
        """For each task, whether any candidate reads its truth or learns weights. If not, the folds share a solve."""
        learns_weights = any(has_auto_weights(candidate.model) for candidate in self.candidates)
        columns_by_task = zip(*map(self._get_masked_columns, self.candidates), strict=True)
        return [learns_weights or any(columns) for columns in columns_by_task]

    def select_folds_to_mask(self, folds: FoldSet) -> FoldSet:
        return frozenset((task_index, fold) for task_index, fold in folds if self.needs_masking[task_index])

    def find_samples(self, folds: FoldSet, task_index: int) -> Bools:
        """Return a mask of the task's scored samples that lie in `folds`, which may belong to other tasks."""
        task = self.tasks[task_index]
        is_selected = np.zeros(len(task.is_scored), bool)
        for other_index, other_task in enumerate(self.tasks):
            if other_task.table_name == task.table_name and (fold_indices := _get_fold_indices(folds, other_index)):
                is_selected |= np.isin(other_task.folds.indices, fold_indices)
        return is_selected & task.is_scored

    def _mask_labels(self, candidate: CandidateModel, held_out: FoldSet) -> Dataset:
        dataset, masked_listings = candidate.dataset, dict[str, Bools]()
        for index, (task, columns) in enumerate(zip(self.tasks, self._get_masked_columns(candidate), strict=True)):
            if columns and (fold_indices := _get_fold_indices(held_out, index)):
                is_held_out = np.isin(task.folds.indices, fold_indices)
                if task.table_name == MAIN_TABLE:
                    dataset = dataset.mask_cells(columns, is_held_out)
                else:
                    masked_listings[task.table_name] = is_held_out | masked_listings.get(task.table_name, False)
        for name, is_held_out in masked_listings.items():
            dataset = dataset.mask_listings(name, is_held_out[: len(dataset.get_pairs(name))])
        return dataset

    def build_structures(self, candidate: CandidateModel, held_out: FoldSet) -> CompilationContext:
        return CompilationContext(candidate.model, self._mask_labels(candidate, held_out), self.seed, self.cache)

    def learn_weights(self, candidate: CandidateModel, held_out: FoldSet, task_index: int) -> LearningResult:
        """Mask `held_out`, and learn the `auto` weights of the task's subject without the truth of those folds."""
        test_samples: dict[str, Bools] = {}
        for index, task in enumerate(self.tasks):
            if task.table_name == MAIN_TABLE and (fold_indices := _get_fold_indices(held_out, index)):
                is_held_out = np.isin(task.folds.indices, fold_indices)
                test_samples[MAIN_TABLE] = is_held_out | test_samples.get(MAIN_TABLE, False)
        subject = self.tasks[task_index].statement.subject
        target = candidate.model.targets_by_compared_pairs.get(subject)
        context = self.build_structures(candidate, held_out)
        return resolve_auto_weights(context, [target.name if target else subject], test_samples)

    def run_jobs[Job, Result](
        self, title: str, function: Callable[[Experiment, Job], Result], jobs: Sequence[Job], executor: Executor
    ) -> list[Result]:
        if executor.is_local:
            self._prebuild_hypergraphs()
        return executor.run_jobs(title, function, self, jobs)

    def _prebuild_hypergraphs(self) -> None:
        """Build the hypergraphs that all folds share on all threads. Otherwise every job would wait for one thread."""
        candidate, model = self.candidates[0], self.candidates[0].model
        masked_dataset = self._mask_labels(candidate, frozenset((index, 0) for index in range(len(self.tasks))))
        targets = filter(None, (model.targets.get(task.statement.subject) for task in self.reported_tasks))
        for edges in filter(
            None, (model.edges.get(name) for target in targets for name in get_referenced_graphs(target))
        ):
            if build_cache_key([edges], model, masked_dataset) == build_cache_key([edges], model, candidate.dataset):
                self.build_structures(candidate, frozenset()).get_hypergraph(edges.name)

    def get_fold_name(self, held_out: FoldSet) -> str | None:
        """Return the name of the only fold in `held_out`, or None if it has none or several."""
        if len(held_out) != 1:
            return None
        ((task_index, fold),) = held_out
        return self.tasks[task_index].folds.names[fold]

    def format_message_prefix(self, held_out: FoldSet) -> str:
        if (name := self.get_fold_name(held_out)) is not None:
            return f"with fold {name} hidden, "
        return "with several folds hidden, " if held_out else ""

    @contextmanager
    def prefix_errors(self, held_out: FoldSet) -> Iterator[None]:
        try:
            yield
        except PohError as error:
            error.message = self.format_message_prefix(held_out) + error.message
            raise


def _get_fold_indices(folds: FoldSet, task_index: int) -> list[int]:
    return [fold for index, fold in folds if index == task_index]
