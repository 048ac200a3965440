"""Assign labelled rows or pairs to cross-validation folds."""

from dataclasses import dataclass

import numpy as np

from pohlang.check import typed_ast
from pohlang.data import Dataset
from pohlang.errors import DataError, LimitError, PohWarning
from pohlang.numerics.types import Bools, Ints
from pohlang.tables import Column

MAX_FOLD_COUNT = 1_000
_GREEDY_GROUP_COUNT = 2_000  # the largest groups are assigned one at a time, and the others in one vectorized step


@dataclass(frozen=True, eq=False)
class Folds:
    indices: Ints  # each sample's fold; -1 if it is never held out
    names: tuple[str, ...]
    splitter: FoldSplitter
    warnings: tuple[PohWarning, ...] = ()

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class FoldSplitter:
    """Splits samples: rows, or the listings of a pairs file."""

    sample_noun: str  # the plural for messages
    is_eligible: Bools
    groups: Ints | None = None  # a group stays within one fold
    strata: Ints | None = None  # without `groups`, each stratum is divided evenly
    representatives: Ints | None = None  # the sample whose fold each one takes; may be longer than `is_eligible`

    def split(self, specification: int | typed_ast.ColumnRef, dataset: Dataset, seed: int) -> Folds:
        """`specification` is the number of folds, or the column that names each sample's fold."""
        if isinstance(specification, int):
            return self.split_randomly(specification, seed)
        return self._split_by_column(dataset.get_text_column(specification))

    def split_randomly(self, fold_count: int, seed: int) -> Folds:
        rng, samples = np.random.default_rng(seed), np.flatnonzero(self.is_eligible)
        group_indices = None if self.groups is None else np.unique(self.groups[samples], return_inverse=True)[1]
        unit_count = len(samples) if group_indices is None else int(group_indices.max()) + 1
        if unit_count < fold_count:
            noun = self.sample_noun if group_indices is None else f"groups of {self.sample_noun}"
            hint = f"write `folds {unit_count}`" if unit_count > 1 else "cross-validation needs at least two"
            raise DataError(f"{fold_count:,} folds need as many {noun}, and the data has {unit_count:,}", hint=hint)
        _check_fold_count(fold_count)
        fold_indices, warnings = np.full(len(self.is_eligible), -1, np.int32), []
        if group_indices is None:
            samples = rng.permutation(samples)
            samples = samples if self.strata is None else samples[np.argsort(self.strata[samples], kind="stable")]
            fold_indices[samples] = np.arange(len(samples)) % fold_count
        else:
            fold_indices[samples] = _assign_groups(np.bincount(group_indices), fold_count, rng)[group_indices]
            warnings = self._report_reassignments(self.groups, "group")
        names = tuple(str(fold + 1) for fold in range(fold_count))
        return Folds(self._apply_representatives(fold_indices), names, self, tuple(warnings))

    def _split_by_column(self, column: Column) -> Folds:
        """Make one fold for each value of `column`. A sample whose cell is empty is always in the training set."""
        is_assigned = self.is_eligible & column.filled
        codes, code_indices = np.unique(column.values[is_assigned], return_inverse=True)
        if not len(codes):
            raise DataError(f"`{column.name}` is empty for all {self.sample_noun}", hint="give each of them its fold")
        _check_fold_count(len(codes))
        names = [column.labels[int(code)] for code in codes]
        order = sorted(range(len(names)), key=lambda fold: _get_natural_sort_key(names[fold]))
        fold_indices = np.full(len(is_assigned), -1, np.int32)
        fold_indices[is_assigned] = np.argsort(order)[code_indices]
        warnings = []
        if unused_count := len(np.unique(column.values[column.filled])) - len(codes):
            message = f"{unused_count:,} of the folds in `{column.name}` hold no {self.sample_noun}, and are left out"
            warnings.append(PohWarning(message))
        warnings += self._report_reassignments(np.nan_to_num(column.values, nan=-1), "fold")
        sorted_names = tuple(names[fold] for fold in order)
        return Folds(self._apply_representatives(fold_indices), sorted_names, self, tuple(warnings))

    def _apply_representatives(self, fold_indices: Ints) -> Ints:
        return fold_indices if self.representatives is None else fold_indices[self.representatives]

    def _report_reassignments(self, codes: np.ndarray | None, noun: str) -> list[PohWarning]:
        """Warn of samples whose entry in `codes`, a fold or a group, differs from their representative's."""
        if codes is None or self.representatives is None:
            return []
        count = np.count_nonzero(codes != codes[self.representatives[: len(codes)]])
        message = f"{count:,} listings repeat a pair of another {noun}, or reverse it, and join its first listing there"
        return [PohWarning(message)] if count else []


def encode_groups(column: typed_ast.ColumnRef | None, dataset: Dataset) -> Ints | None:
    """Return a code for each cell of `column`. An empty cell equals nothing, so it gets a code of its own."""
    if column is None:
        return None
    codes = dataset.get_text_column(column).values
    return np.where(np.isnan(codes), -1 - np.arange(len(codes)), codes).astype(np.int64)


def _assign_groups(group_sizes: Ints, fold_count: int, rng: np.random.Generator) -> Ints:
    """Return each group's fold, such that the folds have near-equal sizes."""
    shuffled_groups = rng.permutation(len(group_sizes))
    largest_groups = shuffled_groups[np.argsort(-group_sizes[shuffled_groups], kind="stable")[:_GREEDY_GROUP_COUNT]]
    fold_indices, fold_sizes = np.full(len(group_sizes), -1), np.zeros(fold_count)
    for group in largest_groups:
        fold_indices[group] = fold_sizes.argmin()
        fold_sizes[fold_indices[group]] += group_sizes[group]
    if len(remaining_groups := shuffled_groups[fold_indices[shuffled_groups] < 0]):
        cumulative_capacity = np.cumsum((group_sizes.sum() / fold_count - fold_sizes).clip(0))
        cumulative_sizes = np.cumsum(group_sizes[remaining_groups])
        boundaries = cumulative_capacity[:-1] * (cumulative_sizes[-1] / cumulative_capacity[-1])
        fold_indices[remaining_groups] = np.searchsorted(
            boundaries, cumulative_sizes - group_sizes[remaining_groups] / 2
        )
    return fold_indices


def _get_natural_sort_key(name: str) -> tuple[float, str]:
    """Sort fold 10 after fold 9."""
    return (int(name) if name.isdecimal() and len(name) < 19 else np.inf), name


def _check_fold_count(fold_count: int) -> None:
    if fold_count > MAX_FOLD_COUNT:
        raise LimitError(
            f"there would be {fold_count:,} folds, and the limit is {MAX_FOLD_COUNT:,}",
            hint="use fewer; `folds 10 per COL` keeps each value of a column within one of ten folds",
        )
