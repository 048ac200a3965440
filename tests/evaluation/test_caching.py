"""Which structures are cached across folds and settings, and which are rebuilt."""

import numpy as np
import pytest

import pohlang
import pohlang.hypergraph
from pohlang.compile import context
from pohlang.predictors import linear
from pohlang.runtime.parallel import get_thread_count
from pohlang.solvers.presolve import decomposition
from tests.evaluation.support import evaluate_model, make_frame, make_ratings, tune_model

KNN_SMOOTHING = "edges near = nearest 6 by x1, x2\nsmooth t over near\n"


@pytest.fixture
def spy_on(monkeypatch):
    def install_spy(module, name, get_record=lambda *arguments: arguments[0].name):
        records, function = [], getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *arguments: records.append(get_record(*arguments)) or function(*arguments)
        )
        return records

    return install_spy


def test_folds_share_the_structures_that_read_no_label(spy_on):
    built = spy_on(pohlang.hypergraph, "build_hypergraph", lambda edges, *_: (edges.name, get_thread_count()))
    evaluate_model(f"fit t to y\n{KNN_SMOOTHING}edges own = nearest 3 by y\nsmooth t over own", make_frame(), threads=2)
    assert built == [("near", 2), *[("own", 1)] * 5]


def test_a_tuned_let_rebuilds_only_what_reads_it(spy_on):
    built = spy_on(pohlang.hypergraph, "build_hypergraph")
    lets = "let mixed = x1 + p * x2\nlet far = mixed * 2\nlet size = area * 2\n"
    edges = "edges near = nearest 6 by size\nedges own = nearest 6 by far\nsmooth t over near\nsmooth t over own\n"
    text = f"param p = 1 tune 0, 0.5, 4\n{lets}fit t to y\n{edges}evaluate t by rmse folds 3"
    result = tune_model(text, make_frame())
    assert sorted(built) == ["near", *["own"] * 3]
    for candidate in result.candidates:
        uncached_score = evaluate_model(text, make_frame(), params=candidate.params).metrics["t"]["rmse"]
        assert candidate.score.folds == pytest.approx(uncached_score.folds, rel=1e-3)


def test_a_tuned_filter_on_pairs_rebuilds_only_what_reads_them(spy_on):
    built, frame = spy_on(pohlang.hypergraph, "build_hypergraph"), make_frame()
    text = f"""table "rows.csv" id id
param least = 1 tune 1, 3
pairs rated = "rated.csv" (id, item of items) value stars where stars >= least
edges fans = members of rated
fit t to y
smooth t over fans
{KNN_SMOOTHING}"""
    tune_model(text, frame, data={"rated": make_ratings(frame)})
    assert sorted(built) == ["fans", "fans", "near"]


def test_a_let_in_the_tables_filter_is_part_of_every_key():
    model = pohlang.parse(f'param p = 0\nlet z = x1 + p\ntable "t.csv" where z > 0\nfit t to y\n{KNN_SMOOTHING}')
    first, other = (model.compile(make_frame(), params={"p": p}).context for p in (0, 1))
    cache = context.CompilationCache()
    sizes = [
        context.CompilationContext(s.model, s.dataset, 0, cache).get_hypergraph("near").row_count
        for s in (first, other)
    ]
    assert sizes == [len(first.dataset), len(other.dataset)] and sizes[0] < sizes[1]


def test_a_default_penalty_is_chosen_once_for_each_set_of_labels(spy_on):
    chosen = spy_on(linear, "choose_penalty", lambda *_: None)
    text = "param w = 1 tune 0.1, 1, 3\nfit t to y\npredict t = linear(x1, x2)\narea>(i,j) -> t>(i,j) weight w\n"
    tune_model(text + "evaluate t by rmse folds 3", make_frame())
    assert len(chosen) == 3 + 3  # with one fold hidden, and with two


@pytest.mark.parametrize("score", [evaluate_model, tune_model])
def test_a_shared_structure_keeps_its_warnings(score):
    frame = make_frame()
    frame["x2"][:4] = np.nan
    result = score(f"param w = 1 tune 1, 2\nfit t to y weight w\n{KNN_SMOOTHING}", frame, threads=3)
    assert [entry.message for entry in result.warnings] == [
        "with fold 1 hidden, empty cells take their column's mean: 4 in `x2`"
    ]


@pytest.mark.parametrize(("bound", "expected_partition_count"), [("", 1), ("bound sum(t - y) at most 0 per city", 3)])
def test_folds_share_the_solvers_parts_unless_a_total_joins_other_rows(bound, expected_partition_count, spy_on):
    partition_calls = spy_on(decomposition, "_partition_rows", lambda *_: None)
    evaluate_model(f"fit t to y\nx1>(i,j) -> t>(i,j)\n{bound}\nevaluate t by mae folds 3", make_frame())
    assert len(partition_calls) == expected_partition_count
