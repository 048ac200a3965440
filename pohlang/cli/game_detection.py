"""Recognizes a file of match results: two columns that name the same items, and an outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np
import pyarrow.compute as pc

from pohlang.cli.column_profiling import split_words
from pohlang.cli.model_text import format_name, format_string
from pohlang.numerics.types import Bools
from pohlang.tables import Column, Table, arrow_utils

_MAX_CANDIDATE_COUNT = 30
_MIN_SHARED_FRACTION = 0.3  # of the items of the side that has fewer
_MAX_SELF_GAME_FRACTION = 0.05
_MIN_ADVANTAGE_Z_SCORE = 3.0
_SIDE_WORDS = (
    ("home", "away"), ("home", "visitor"), ("home", "visiting"), ("host", "guest"), ("white", "black"),
    ("left", "right"), ("first", "second"), ("team", "opponent"), ("player", "opponent"), ("a", "b"), ("1", "2"),
    ("h", "a"), ("for", "against"), ("winner", "loser"), ("winning", "losing"), ("won", "lost"), ("w", "l"),
    ("chosen", "rejected"), ("preferred", "rejected"),
)  # fmt: skip
_WINNER_WORDS = frozenset({"winner", "winning", "won", "w", "preferred", "chosen"})
_LOSER_WORDS = frozenset({"loser", "losing", "lost", "l", "rejected"})
_ADVANTAGE_WORDS = frozenset({"home", "host", "white"})
_SCORE_WORDS = frozenset({"score", "scores", "goal", "goals", "points", "pts", "runs", "sets", "votes"})
_SCORE_ABBREVIATIONS = (("fthg", "ftag"), ("hg", "ag"), ("hgoal", "vgoal"), ("gf", "ga"))
_OUTCOME_WORDS = frozenset({"winner", "result", "outcome", "win", "wins", "won", "ftr", "preference", "vote", "choice"})
_DRAW_LABELS = frozenset({"draw", "drawn", "tie", "tied", "d", "t", "x", "1/2-1/2", "½-½", "0.5", "both", "neither"})
_OUTCOME_LABELS = (
    *_SIDE_WORDS, ("win", "loss"), ("win", "lose"), ("1-0", "0-1"), ("1", "0"), ("1", "-1"), ("yes", "no"),
    ("true", "false"),
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class GameOutcome:
    """The conditions of `fit ... as comparison`, as model text. Without `win`, the first side always wins."""

    columns: tuple[Column, ...] = ()
    win: str | None = None
    draw: str | None = None
    win_count: int = 0
    loss_count: int = 0


@dataclass(frozen=True, eq=False)
class GameLayout:
    first: Column
    second: Column
    outcome: GameOutcome
    self_game_count: int

    @property
    def has_advantage(self) -> bool:
        """Whether the first side is named as the home side, or wins significantly more or less often than it loses."""
        win_count, loss_count = self.outcome.win_count, self.outcome.loss_count
        is_unbalanced = abs(win_count - loss_count) > _MIN_ADVANTAGE_Z_SCORE * (win_count + loss_count) ** 0.5
        is_home_side = not _ADVANTAGE_WORDS.isdisjoint(split_words(self.first.name))
        return min(win_count, loss_count) > 0 and (is_home_side or is_unbalanced)


def find_game_layout(table: Table, columns: Sequence[Column]) -> GameLayout | None:
    for first, second in _find_sides(columns):
        self_game_count = int(_compare_cells(table, first, second).sum())
        if self_game_count > _MAX_SELF_GAME_FRACTION * len(table):
            continue
        others = [column for column in columns if column not in (first, second)]
        if _WINNER_WORDS & {*split_words(first.name)} and _LOSER_WORDS & {*split_words(second.name)}:
            return GameLayout(first, second, GameOutcome(), self_game_count)
        if outcome := _find_score_outcome(first, second, others) or _find_label_outcome(table, first, second, others):
            return GameLayout(first, second, outcome, self_game_count)
    return None


def _is_side_pair(first: Column, second: Column) -> bool:
    """Return whether the names tell the first side from the second, as `home_team` and `away_team` do."""
    first_words, second_words = {*split_words(first.name)}, {*split_words(second.name)}
    return any(
        left in first_words - second_words and right in second_words - first_words for left, right in _SIDE_WORDS
    )


def _find_sides(columns: Sequence[Column]) -> Iterator[tuple[Column, Column]]:
    """Yield the pairs of columns that share their values. Integer columns must also be named as two sides."""
    texts = [column for column in columns if column.kind == "text" and len(column.labels) > 1]
    integers = [
        column
        for column in columns
        if column.kind == "number"
        and not (column.values % 1).any()
        and _SCORE_WORDS.isdisjoint(split_words(column.name))
    ]
    for candidates in (texts, integers):
        items = {
            column: {*column.labels} or {*np.unique(column.values).tolist()}
            for column in candidates[:_MAX_CANDIDATE_COUNT]
        }
        for first, second in combinations(items, 2):
            first, second = (second, first) if _is_side_pair(second, first) else (first, second)
            min_shared_count = _MIN_SHARED_FRACTION * min(len(items[first]), len(items[second]))
            is_named = first.kind == "text" or _is_side_pair(first, second)
            if is_named and len(items[first] & items[second]) >= min_shared_count:
                yield first, second


def _compare_cells(table: Table, left: Column, right: Column) -> Bools:
    return arrow_utils.to_bools(pc.equal(table.get_strings(left.name), table.get_strings(right.name)).fill_null(False))


def _find_score_outcome(first: Column, second: Column, columns: Sequence[Column]) -> GameOutcome | None:
    numbers = [column for column in columns if column.kind == "number"][:_MAX_CANDIDATE_COUNT]
    first_words, second_words = {*split_words(first.name)}, {*split_words(second.name)}
    for left, right in permutations(numbers, 2):
        left_words, right_words = {*split_words(left.name)}, {*split_words(right.name)}
        is_first_side = not (left_words - right_words).isdisjoint(first_words - second_words)
        is_second_side = not (right_words - left_words).isdisjoint(second_words - first_words)
        is_paired = _is_side_pair(left, right) or (is_second_side and (is_first_side or left_words < right_words))
        is_abbreviated = (left.name.lower(), right.name.lower()) in _SCORE_ABBREVIATIONS
        if is_abbreviated or (is_paired and _SCORE_WORDS & left_words & right_words):
            left_name, right_name = format_name(left), format_name(right)
            draw = f"{left_name} = {right_name}" if (left.values == right.values).any() else None
            counts = int((left.values > right.values).sum()), int((left.values < right.values).sum())
            return GameOutcome((left, right), f"{left_name} > {right_name}", draw, *counts)
    return None


def _find_label_outcome(table: Table, first: Column, second: Column, columns: Sequence[Column]) -> GameOutcome | None:
    """Find a column that holds the winner's name, the winning side, or the first side's result."""
    for column in columns:
        if column.kind == "date" or _OUTCOME_WORDS.isdisjoint(words := split_words(column.name)):
            continue
        name = format_name(column)
        is_win, is_loss = _compare_cells(table, column, first), _compare_cells(table, column, second)
        is_other = column.filled & ~is_win & ~is_loss
        values = np.unique(column.values[column.filled])
        if column.kind == first.kind and len(np.unique(column.values[is_other])) <= 2 and is_other.mean() < 0.5:
            win = f"{name} = {format_name(first)}"
            draw = f"{name} != {format_name(first)} & {name} != {format_name(second)}" if is_other.any() else None
            return GameOutcome((column,), win, draw, int(is_win.sum()), int(is_loss.sum()))
        labels = list(column.labels) or [f"{value:g}" for value in values[:6]]
        if len(labels) > 5 or not all(map(str.isprintable, labels)):
            continue
        is_draw = [label.lower() in _DRAW_LABELS or label.lower().startswith("tie") for label in labels]
        if {*labels} == {"0", "1", "2"} or {*labels} == {"-1", "0", "1"}:
            is_draw = [label == "0" for label in labels]
        decisive = {label.lower(): index for index, label in enumerate(labels) if not is_draw[index]}
        sides = (first.name.lower(), second.name.lower())
        win_label, loss_label = next((pair for pair in (sides, *_OUTCOME_LABELS) if {*pair} == {*decisive}), ("", ""))
        if not win_label or ("winner" in words and (win_label, loss_label) == ("1", "0")):  # 0 may index the first side
            continue
        if win_label in ("1", "yes", "true") and ({*split_words(second.name)} - {*split_words(first.name)}) & {*words}:
            win_label, loss_label = loss_label, win_label  # a column such as `away_win`
        tests = [f"{name} = {format_string(label) if column.labels else label}" for label in labels]
        draw = " | ".join(test for test, is_selected in zip(tests, is_draw, strict=True) if is_selected) or None
        win_count, loss_count = (
            int((column.values == values[decisive[label]]).sum()) for label in (win_label, loss_label)
        )
        return GameOutcome((column,), tests[decisive[win_label]], draw, win_count, loss_count)
    return None
