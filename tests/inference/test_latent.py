"""Factor models and networks give a saved fit's new rows the values that they gave equal rows in training."""

from dataclasses import fields, is_dataclass

import numpy as np
import pytest

import pohlang
from pohlang.factors import lfl
from pohlang.tables import read_table
from tests.inference.examples import (
    MODELS,
    QUERY,
    QUERY_LISTINGS,
    TRAINING,
    TRAINING_LISTINGS,
    drop_columns,
    select_listings,
    select_rows,
    solve_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

TABLE = 'table "people.csv" id person\n'
PAIRS = {
    "rated": 'pairs rated = "r.csv" (person, film of films) value stars',
    "watched": 'pairs rated = "r.csv" (person, film of films)',
    "directed": 'pairs knows = "k.csv" (person, friend)',
    "undirected": 'pairs knows = "k.csv" (person, friend) undirected',
}
SIDE = " side age, town, rated.evening"
FACTORS = [(kind, method) for kind in PAIRS for method in ("mf", "socdim", "smf", "lfl")] + [
    ("rated", "mf" + SIDE),
    ("rated", "lfl nominal" + SIDE),
    ("undirected", "lfl transform modularity"),
    ("directed", "mf transform laplacian"),
]


def assert_fields_equal(loaded, trained, name="predictor"):
    """Compare recursively, so that a field added to a factor model cannot be missing from the format unnoticed."""
    if is_dataclass(trained):
        for field in fields(trained):
            if field.name != "marginal_mean":  # only training reads it
                assert_fields_equal(getattr(loaded, field.name), getattr(trained, field.name), f"{name}.{field.name}")
    elif isinstance(trained, list | tuple | dict):
        assert len(loaded) == len(trained), name
        for key in trained if isinstance(trained, dict) else range(len(trained)):
            assert_fields_equal(loaded[key], trained[key], name)
    else:
        assert np.array_equal(loaded, trained), name


def build_factor_model(kind, method):
    name = PAIRS[kind].split()[1]
    return name, f"{TABLE}{PAIRS[kind]}\nfactor {name} by {method} rank 2{' penalty 0.5' * (method != 'socdim')}\n"


@pytest.mark.parametrize(("kind", "method"), FACTORS)
def test_new_rows_get_the_latent_columns_that_the_trained_factor_infers(kind, method, save_and_load):
    name, text = build_factor_model(kind, method)
    solution = solve_model(f"{text}fit wage to pay\npredict wage = latent({name}) penalty 0.1")
    trained, listings = solution.context.get_factor(name), QUERY_LISTINGS[name]
    partner_ids = solution.context.dataset.get_pairs(name).other_ids.to_pylist()
    id_pairs = list(zip(*list(listings.values())[:2], strict=True))
    is_incoming = np.array([first in TRAINING["person"] for first, _ in id_pairs])
    id_pairs = [pair[::-1] if is_reversed else pair for pair, is_reversed in zip(id_pairs, is_incoming, strict=True)]
    first, second = np.array(
        [(QUERY["person"].index(person), partner_ids.index(other)) for person, other in id_pairs]
    ).T
    query_table, listing_table = read_table(QUERY), read_table(listings)
    sides = (
        [[query_table.get_column("age"), query_table.get_column("town")], [listing_table.get_column("evening")]]
        if "side" in method
        else [(), ()]
    )
    latent = trained.infer_latent_features(
        5, first, second, listing_table.get_column("stars") if kind == "rated" else None, *sides, is_incoming
    )
    coefficients = np.linalg.lstsq(np.c_[trained.latent, np.ones(40)], solution.values["wage"])[0]
    actual = save_and_load(solution).predict(QUERY, select_listings(text, QUERY_LISTINGS)).values["wage"]
    np.testing.assert_allclose(actual, np.c_[latent, np.ones(5)] @ coefficients, rtol=1e-5)


# In a graph, `lfl` counts a row's missing link to its own training copy as a zero.
@pytest.mark.parametrize(("kind", "method"), [(k, m) for k, m in FACTORS if "directed" not in k or "lfl" not in m])
def test_training_rows_as_queries_get_their_values(kind, method, save_and_load):
    name, text = build_factor_model(kind, method)
    solution = solve_model(f"{text}fit wage to pay\npredict wage = latent({name}) penalty 0.1")
    order = np.random.default_rng(0).permutation(len(TRAINING["pay"]))
    actual = (
        save_and_load(solution)
        .predict(select_rows(drop_columns(TRAINING, "pay"), order), select_listings(text, TRAINING_LISTINGS))
        .values["wage"]
    )
    expected = solution.values["wage"][order]
    np.testing.assert_allclose(actual, expected, atol=0.05 * expected.std())


@pytest.mark.parametrize(("kind", "method"), FACTORS)
def test_a_factor_alone_predicts_pairs_as_it_did_in_fitting(kind, method, save_and_load):
    name, text = build_factor_model(kind, method)
    solution = solve_model(text)
    expected = solution.pairs(name, top=2)
    query_pairs = expected.select([0, 1]).to_pydict()
    if "side" in method:  # the best pairs are scored with the side information at its mean, as an empty cell is
        query_pairs["evening"] = [None] * len(expected)
    fit = save_and_load(solution)
    assert_fields_equal(fit._model.factors[name].fitted.model, solution.context.get_factor(name).model)
    actual = fit.predict(query_pairs)
    assert actual.table.equals(expected)
    assert np.array_equal(actual.values[name], expected[2])


def test_pairs_with_side_information_and_unseen_ids(save_and_load):
    query_pairs = {"person": ["old1", "old1", "nobody"], "film": ["f1", "f1", "f2"], "evening": [0, 1, 1]}
    rated = {name: cells + query_pairs.get(name, [None] * 3) for name, cells in TRAINING_LISTINGS["rated"].items()}
    solution = pohlang.parse(TABLE + MODELS["pairs"]).compile(TRAINING, data={"rated": rated}).solve()
    actual = save_and_load(solution).predict(query_pairs)
    assert actual.table.equals(solution.pairs("rated"))
    assert actual.values["rated"][0] != actual.values["rated"][1]
    assert "1 of the 3 pairs have an id that is not in the training data" in actual.warnings[0].message


def test_sampled_zeros_do_not_depend_on_the_other_new_rows(save_and_load, monkeypatch):
    monkeypatch.setattr(lfl, "MIN_NEGATIVE_COUNT", 1)
    solution = solve_model(
        build_factor_model("directed", "lfl")[1] + "fit wage to pay\npredict wage = latent(knows) penalty 0.1"
    )
    assert solution.summary()["factors"]["knows"]["zeros_sampled"] < 0.5
    fit, data = save_and_load(solution), {"knows": QUERY_LISTINGS["knows"]}
    single_predictions, batch_values = (
        [fit.predict(select_rows(QUERY, [row]), data) for row in range(5)],
        fit.predict(QUERY, data).values["wage"],
    )
    np.testing.assert_allclose(
        [prediction.values["wage"][0] for prediction in single_predictions],
        batch_values,
        atol=0.01 * batch_values.std(),
    )


def test_rows_without_listings_are_cold_starts(save_and_load):
    fit, query = save_and_load(solve_model(MODELS["squares"].replace(" side town", ""))), drop_columns(QUERY, "pay")
    cold_start = fit.predict(query)
    assert np.ptp(cold_start.values["wage"]) < 1e-6 and min(TRAINING["pay"]) < cold_start.values["wage"][0] < max(
        TRAINING["pay"]
    )
    assert "--data rated=FILE" in cold_start.warnings[0].hint
    partial = fit.predict(query, {"rated": select_rows(QUERY_LISTINGS["rated"], range(6))})
    assert abs(partial.values["wage"][0] - cold_start.values["wage"][0]) > 1e-3
    np.testing.assert_allclose(partial.values["wage"][1:], cold_start.values["wage"][1:], rtol=1e-6)


def test_listings_obey_their_where_and_unseen_ids_are_ignored(save_and_load):
    text = build_factor_model("rated", "mf")[1].replace("value stars", "value stars where evening = 1")
    fit, rated = (
        save_and_load(solve_model(text + "fit wage to pay\npredict wage = latent(rated)")),
        QUERY_LISTINGS["rated"],
    )
    kept_listings = select_rows(rated, np.flatnonzero(rated["evening"]))
    extra = {"person": ["new0"], "film": ["unheard of"], "stars": [3], "evening": [1]}
    actual = fit.predict(QUERY, {"rated": {name: rated[name] + extra[name] for name in rated}})
    assert np.array_equal(actual.values["wage"], fit.predict(QUERY, {"rated": kept_listings}).values["wage"])
    assert actual.warnings[0].message.startswith(f"1 of the {len(kept_listings['film']) + 1} listings")


@pytest.mark.parametrize(
    ("query", "data", "message_pattern"),
    [
        (QUERY, {"rated": {"person": ["NEW0"], "film": ["f1"], "stars": [1]}}, 'did you mean "new0"'),
        (QUERY, {"rated": {"person": ["new0"], "film": ["F1"], "stars": [1]}}, 'did you mean "f1"'),
        (QUERY, {"rated": {"person": ["new0"], "film": ["f1"]}}, "no column `stars`"),
        (QUERY, {"ratings": QUERY_LISTINGS["rated"]}, "takes listings for rated"),
        (drop_columns(QUERY, "person"), {"rated": QUERY_LISTINGS["rated"]}, "no column `person`"),
    ],
)
def test_invalid_listings_are_refused(query, data, message_pattern, save_and_load):
    fit = save_and_load(
        solve_model(build_factor_model("rated", "mf")[1] + "fit wage to pay\npredict wage = latent(rated)")
    )
    with pytest.raises(pohlang.PohError, match=message_pattern):
        fit.predict(query, data)


def test_a_gcn_over_hyperedges_passes_the_training_rows_messages(save_and_load):
    pytest.importorskip("torch")
    solution = solve_model("edges g = same town\nfit wage to pay\npredict wage = gcn(age) over g hidden 4")
    first, first_bias, second, second_bias = solution.targets["wage"].result.network_parameters
    actual = save_and_load(solution).predict(QUERY).values["wage"]
    for row, town in enumerate(QUERY["town"]):
        ages = [
            *(age for age, home in zip(TRAINING["age"], TRAINING["town"], strict=True) if home == town),
            QUERY["age"][row],
        ]
        node_count, inputs = len(ages), (np.array(ages)[:, None] - np.mean(TRAINING["age"])) / np.std(TRAINING["age"])
        adjacency = np.full(
            (node_count, node_count), 1 / (node_count - 1)
        )  # training rows receive no message from the query row
        adjacency[:, -1], adjacency[-1] = 0, 1 / node_count
        np.fill_diagonal(adjacency, 1)
        normalized_adjacency = adjacency / np.sqrt(np.outer(adjacency.sum(axis=1), adjacency.sum(axis=1)))
        standardized = (
            normalized_adjacency @ np.maximum(normalized_adjacency @ inputs @ first + first_bias, 0) @ second
            + second_bias
        )[-1, 0]
        assert actual[row] == pytest.approx(np.mean(TRAINING["pay"]) + np.std(TRAINING["pay"]) * standardized)


def test_networks_reproduce_the_training_values(save_and_load):
    pytest.importorskip("torch")
    solution = solve_model(MODELS["networks"])
    actual = (
        save_and_load(solution)
        .predict(drop_columns(TRAINING, "pay", "role"), {"knows": TRAINING_LISTINGS["knows"]})
        .table
    )
    for column in ("wage", "job[lead]", "job[temp]"):
        np.testing.assert_allclose(actual[column], solution.table[column], atol=1e-4)
