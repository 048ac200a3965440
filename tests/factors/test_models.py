"""Factor statements through the public interface."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pohlang
from pohlang.errors import ConvergenceError, DataError, LimitError, ModelError

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

MODELS = Path(__file__).parents[2] / "models" / "latent"
FACTORS = ["mf rank 2 penalty 2", "socdim rank 3", "smf rank 3 penalty 0.1", "lfl rank 2 penalty 1"]
RATED = "(a, b of things) value v"


def solve_model(pairs, factor, frame, rows=None, extra_statements=""):
    table = "" if rows is None else 'table "rows.csv" id a\n'
    text = f'{table}pairs p = "p.csv" {pairs}\nfactor p by {factor}\n{extra_statements}'
    return pohlang.parse(text).compile(rows, data={"p": frame}).solve()


def fit_factor(*arguments):
    return solve_model(*arguments).context.get_factor("p")


def generate_ratings(row_count=30, column_count=30, seed=0):
    """Return ratings of 4 or 5 where row and column have the same parity, and 1 or 2 elsewhere."""
    rng = np.random.default_rng(seed)
    a, b = np.nonzero((rng.random((row_count, column_count)) < 0.5) & ~np.eye(row_count, column_count, dtype=bool))
    v = np.where(a % 2 == b % 2, 4.0, 1.0) + rng.integers(2, size=len(a))
    return pd.DataFrame({"a": a, "b": b, "v": v, "x": rng.normal(size=len(a))})


def append_rows(frame, *new_rows):
    return pd.concat([frame, pd.DataFrame(new_rows, columns=["a", "b", "v"])], ignore_index=True)


@pytest.mark.parametrize("factor", FACTORS)
def test_pairs_to_predict_keep_their_names_even_if_unseen(factor):
    frame = append_rows(
        generate_ratings(70, 70), (0, 0, None), (1, 0, None), (77, 0, None), (0, 88, None), (77, 88, None)
    )
    frame = frame[~((frame.a == 1) & (frame.b == 0) & frame.v.notna())]
    table = solve_model(RATED, factor, frame, pd.DataFrame({"a": range(70)})).pairs("p").to_pandas()
    assert list(table.columns[:3]) == ["a", "b", "v"]
    assert list(zip(table.a, table.b, strict=True)) == [("0", "0"), ("1", "0"), ("77", "0"), ("0", "88"), ("77", "88")]
    assert table.v[0] > table.v[1] + 0.8
    np.testing.assert_allclose(table.v[2:], 3, atol=0.7)
    if factor.startswith("lfl"):
        np.testing.assert_allclose(table[["v[1]", "v[2]", "v[4]", "v[5]"]] @ [1, 2, 4, 5], table.v)


@pytest.mark.parametrize("factor", FACTORS)
def test_text_values_are_predicted_as_text(factor):
    frame = generate_ratings().assign(v=lambda f: np.where(f.v > 3, "yea", "nay"))
    table = solve_model(RATED, factor, append_rows(frame, (0, 0, None), (1, 1, None))).pairs("p").to_pandas()
    assert list(table.v) == ["yea", "yea"]
    np.testing.assert_allclose(table["v[nay]"] + table["v[yea]"], 1)


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize("pairs", [RATED, "(a, b)", "(a, b) undirected"])
def test_top_gives_the_best_unlisted_pairs(factor, pairs):
    model = fit_factor(pairs, factor, generate_ratings().query("v > 1"))
    size = model.observations.shape
    scores = model.predict(*np.indices(size).reshape(2, -1)).value.reshape(size)
    observations = model.observations.symmetrize()
    scores[observations.first, observations.second] = -np.inf
    if pairs != RATED:
        np.fill_diagonal(scores, -np.inf)
    first, second = model.find_top_pairs(3)
    np.testing.assert_allclose(scores[first, second].reshape(-1, 3), -np.sort(-scores)[:, :3], atol=1e-4)
    assert len(model.find_top_pairs(1_000)[0]) == np.isfinite(scores).sum()


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize("transform", ["adjacency", "modularity", "laplacian"])
@pytest.mark.parametrize("pairs", [RATED, "(a, b of things)", "(a, b) value v", "(a, b)", "(a, b) undirected"])
def test_a_copy_of_a_row_is_inferred_as_that_row(factor, transform, pairs):
    frame = generate_ratings().query("v > 3" if "value" not in pairs else "v > 0")
    rows = pd.DataFrame({"a": range(30), "age": np.arange(30) % 2 + np.arange(30) / 50})
    side = "side age" if factor.startswith(("mf", "lfl")) else ""
    factor = factor.replace("penalty 2", "penalty 0.05") if transform == "laplacian" else factor  # its values are small
    solution = solve_model(pairs, f"{factor} transform {transform} {side}", frame, rows)
    model, dataset = solution.context.get_factor("p"), solution.context.dataset
    links, is_graph = dataset.get_pairs("p"), "things" not in pairs
    pair_indices = np.tile(np.arange(len(links)), 1 + is_graph)
    incoming = np.arange(len(pair_indices)) >= len(links)
    new_rows, training_columns = (
        np.where(incoming, b[pair_indices], a[pair_indices])
        for a, b in ((links.first, links.second), (links.second, links.first))
    )
    columns = [dataset.get_table_view("").get_column("age")] if side else []
    latent = model.infer_latent_features(
        30, new_rows, training_columns, links.value and links.value.take(pair_indices), columns, (), incoming
    )
    # A copy is one more row that does not link to its original, which lfl notices in so small a graph.
    tolerance = 0.35 if is_graph and factor.startswith("lfl") else 0.03
    assert np.linalg.norm(latent - model.latent) <= tolerance * np.linalg.norm(model.latent)


@pytest.mark.parametrize("method", ["mf", "lfl"])
def test_side_information_predicts_rows_and_columns_without_observations(method):
    frame = append_rows(
        generate_ratings(60, 60).query("a < 58 and b < 58"), (58, 58, None), (58, 59, None), (59, 59, None)
    )
    rows = pd.DataFrame({"a": range(60), "kind": ["even", "odd"] * 30})
    text = f"""table "rows.csv" id a
table things = "things.csv" id a
pairs p = "p.csv" {RATED}
factor p by {method} rank 2 penalty 2 side kind, things.kind"""
    predicted = pohlang.parse(text).compile(rows, data={"things": rows, "p": frame}).solve().pairs("p")["v"].to_numpy()
    assert min(predicted[0], predicted[2]) > 3.5 > 2.5 > predicted[1]


@pytest.mark.parametrize("method", ["mf", "lfl"])
def test_a_code_on_the_pairs_is_used_in_hidden_folds(method):
    frame = generate_ratings().assign(x=lambda f: np.arange(len(f)) % 3, v=lambda f: np.where(f.x == 1, 5, 1))
    text = f'pairs p = "p.csv" {RATED}\nfactor p by {method} rank 1 penalty 5 side p.x\nevaluate p by rmse folds 2'
    assert pohlang.parse(text).evaluate(data={"p": frame}).metrics["p"]["rmse"].mean < 0.3


@pytest.mark.parametrize("factor", FACTORS)
def test_a_link_listed_twice_or_both_ways_counts_once(factor):
    frame = generate_ratings().query("v > 3 and a < b")
    repeated = pd.concat([frame, frame[:9], frame[5:20].rename(columns={"a": "b", "b": "a"})])
    once, twice = (
        fit_factor("(a, b) undirected", factor, pairs_frame, pd.DataFrame({"a": range(30)}))
        for pairs_frame in (frame, repeated)
    )
    np.testing.assert_array_equal(once.latent, twice.latent)


@pytest.mark.parametrize(
    "pairs, values",
    [
        ("(a, b)", [1, 1]),
        ("(a, b) value v", [1, 2, 2]),
        ("(a, b) value v undirected", [1, 2]),
        ("(a, b) value v unlisted 0", [3, 2]),
        ("(a, b) value v unlisted 0 undirected", [3]),
    ],
)
def test_repeated_pairs_are_observations_or_add_up(pairs, values):
    model = fit_factor(pairs, "lfl rank 1 penalty 1", pd.DataFrame({"a": [0, 1, 0], "b": [1, 0, 1], "v": [1, 2, 2]}))
    assert list(model.observations.values) == values


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_predictions_are_scale_equivariant(factor, scale):
    plain, scaled = (fit_factor(RATED, factor, generate_ratings().assign(v=lambda f, k=k: f.v * k)) for k in (1, scale))
    pairs = np.arange(30), np.arange(30)[::-1]
    np.testing.assert_allclose(scaled.predict(*pairs).value / scale, plain.predict(*pairs).value, atol=0.02)


@pytest.mark.parametrize("options", ["", "rank 50", "rank 2 penalty 0", "rank 2 penalty 1e30"])
@pytest.mark.parametrize("method", ["mf", "socdim", "smf", "lfl"])
@pytest.mark.parametrize("pairs", [RATED, "(a, b)", "(a, b) value v unlisted 0 undirected"])
def test_tiny_and_disconnected_data_give_finite_results(pairs, method, options):
    frame = pd.DataFrame({"a": [0, 0, 2, 3, 0], "b": [1, 1, 3, 3, 4], "v": [1, 2, 2, 0, None]})
    options = options.partition("penalty")[0] if method == "socdim" else options
    model = fit_factor(pairs, f"{method} {options}", frame, pd.DataFrame({"a": range(6)}))
    assert np.isfinite(model.latent).all()
    assert np.isfinite(model.predict(np.array([0, 5, -1]), np.array([-1, 1, 0])).value).all()
    if "50" in options:
        assert model.summary["rank"] == min(model.observations.shape)
        assert "no rank 50" in model.warnings[0].message


@pytest.mark.parametrize("method", ["mf", "socdim", "smf"])
def test_equal_values_are_predicted_as_they_are(method):
    assert fit_factor(RATED, method, generate_ratings().assign(v=7)).predict(
        np.arange(3), np.arange(3)
    ).value == pytest.approx(7)


@pytest.mark.parametrize(
    "pairs, factor, values, error, message",
    [
        (RATED, "lfl", lambda f: f.x, LimitError, "at most 20"),
        (RATED, "lfl", lambda f: 1, DataError, "is the same"),
        (RATED, "mf", lambda f: f.v.map("level {}".format), ModelError, "needs numbers"),
        (RATED, "mf", lambda f: np.nan, DataError, "no pair with a value"),
        (RATED, "smf transform laplacian", lambda f: f.x, DataError, "negative"),
        ("(a, b) value v", "socdim", lambda f: f.x, DataError, "negative"),
    ],
)
def test_unsupported_values_raise(pairs, factor, values, error, message):
    with pytest.raises(error, match=message) as raised:
        solve_model(pairs, factor, generate_ratings().assign(v=values))
    assert raised.value.hint


def test_too_many_parameters_raise():
    frame = pd.DataFrame({"a": range(3_000), "b": range(3_000), "v": np.arange(3_000) % 100})
    with pytest.raises(LimitError, match="parameters"):
        solve_model(RATED, "lfl rank 1000 nominal", frame)


@pytest.mark.parametrize("method", ["smf", "lfl"])
def test_training_that_diverges_is_an_error(method):
    rows = pd.DataFrame({"a": range(30), "y": np.arange(30.0)})
    with pytest.raises(ConvergenceError, match="diverged"):
        solve_model(
            RATED,
            f"{method} rank 2 penalty 1",
            generate_ratings(),
            rows,
            "predict t = latent(p)\nfit t to y weight 1e308",
        )


@pytest.mark.parametrize("factor", [*FACTORS, "lfl rank 2 penalty 1 joint", "smf rank 3 penalty 0.1 joint", "socdim"])
def test_partly_known_tags_are_filled_in(factor):
    tags = ["even|any", "odd|any", "even|?any", "?odd|any"] * 5 + [None] * 10
    rows = pd.DataFrame({"a": range(30), "y": tags})
    table = solve_model(
        RATED, factor, generate_ratings(), rows, "predict t = latent(p)\nfit t to y as tags"
    ).table.to_pandas()
    assert list(table["t[odd]"] > 0.5) == [False, True] * 15
    assert (table["t[any]"] > 0.5).all()


def test_joint_rejects_a_loss_that_it_does_not_train_with():
    rows, extra_statements = (
        pd.DataFrame({"a": range(30), "y": ["p", "q"] * 15}),
        "predict t = latent(p)\nfit t to y as class",
    )
    with pytest.raises(ModelError, match="by the squared loss"):
        solve_model(RATED, "smf joint", generate_ratings(), rows, f"{extra_statements} loss logistic")


@pytest.mark.parametrize("factor", ["mf", "socdim unsupervised", "smf unsupervised", "lfl unsupervised"])
def test_unsupervised_features_ignore_the_labels(factor):
    extra_statements, frame = "predict t = latent(p)\nfit t to y", generate_ratings(60)
    one, two = (
        fit_factor(RATED, factor, frame, pd.DataFrame({"a": range(60), "y": np.arange(60) % k}), extra_statements)
        for k in (2, 7)
    )
    np.testing.assert_array_equal(one.latent, two.latent)


def test_senators_parties_follow_from_their_votes(shared_data):
    senators = pd.read_csv(shared_data / "senator" / "senators.csv").assign(fold=lambda f: f.fold % 2)
    evaluation = pohlang.load(MODELS / "senator.poh").evaluate(
        senators, data={"votes": shared_data / "senator" / "votes.csv"}
    )
    assert evaluation.metrics["side"]["error"].mean <= 0.02


@pytest.mark.parametrize("method", ["smf", "lfl"])
def test_joint_trains_several_targets(method):
    rows = pd.DataFrame({"a": range(30), "y": ["p", "q"] * 15, "z": [10, -10] * 15})
    extra_statements = "predict t = latent(p)\nfit t to y as class\npredict u = latent(p)\nfit u to z"
    table = solve_model(
        RATED, f"{method} rank 3 penalty 1 joint", generate_ratings(), rows, extra_statements
    ).table.to_pandas()
    assert list(table.t) == list(rows.y)
    assert list(np.sign(table.u)) == list(np.sign(rows.z))
    assert abs(table.u - rows.z).mean() < 2  # three penalized factors do not fit every row
