import sys

import numpy as np
import pytest

import pohlang
from pohlang.compile.lower_target import compile_target
from pohlang.solvers import adam


def generate_table():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-1, 1, (2, 600))
    truth, is_labelled = abs(x) + y / 4, np.arange(600) < 300
    kind = np.where(is_labelled, np.where(x * y > 0, "same", "other"), "")
    return {"x": x, "y": y, "label": np.where(is_labelled, truth, np.nan), "kind": kind}, truth


def test_missing_torch_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(pohlang.ModelError, match=r"\[neural\]"):
        pohlang.parse("fit s to label\npredict s = mlp(x)").compile(generate_table()[0]).solve()


@pytest.mark.parametrize("predictor", ["mlp(x, y) hidden 32", "gcn(x, y) over near dropout 0.1"])
def test_networks_fit_a_nonlinear_function(predictor):
    pytest.importorskip("torch")
    table, truth = generate_table()
    program = pohlang.parse(f"edges near = nearest 4 by x, y\nfit s to label\npredict s = {predictor}").compile(table)
    solution = program.solve()
    assert (solution.status, solution.gap) == ("local optimum", None)
    assert np.std((solution.values["s"] - truth)[300:]) < 0.25 * np.std(truth)
    assert np.array_equal(program.solve().values["s"], solution.values["s"])
    with pytest.raises(pohlang.ModelError, match="convex"):
        program.solve("blocks")


def test_networks_classify_and_respond_to_rules():
    pytest.importorskip("torch")
    table, _ = generate_table()
    values = pohlang.parse("fit s to kind as class\npredict s = mlp(x, y)").compile(table).solve().values["s"]
    assert np.mean((values == "same") == (table["x"] * table["y"] > 0)) > 0.9
    model = pohlang.parse("param w = 0\nfit s to label\npredict s = mlp(x, y)\nx>(i,j) -> s>(i,j) weight w")
    unconstrained_count, constrained_count = (
        model.compile(table, params={"w": w}).solve().rules[0].broken for w in (0, 1)
    )
    assert constrained_count < 0.9 * unconstrained_count


def test_propagation_applies_the_normalized_adjacency():
    table, _ = generate_table()
    context = pohlang.parse("edges e = nearest 4 by x, y\nfit s to label").compile(table).context
    adjacency_with_loops = context.build_affinity("e").to_sparse().toarray() + np.eye(600)
    scales, columns = adjacency_with_loops.sum(axis=1) ** -0.5, np.column_stack((table["x"], table["y"]))
    assert adam.apply_normalized_adjacency(context.get_graph("e"), columns) == pytest.approx(
        scales[:, None] * adjacency_with_loops * scales @ columns
    )


@pytest.mark.parametrize("context_name", ["no_grad", "inference_mode"])
def test_training_ignores_the_callers_autograd_mode(context_name):
    torch = pytest.importorskip("torch")
    model = pohlang.parse("fit s to label\npredict s = mlp(x, y) hidden 4")
    expected = model.compile(generate_table()[0]).solve().values["s"]
    with getattr(torch, context_name)():
        assert np.array_equal(model.compile(generate_table()[0]).solve().values["s"], expected)


@pytest.mark.parametrize("predictor", ["mlp(x, y)", "gcn(x, y) over near", "gcn(x, y) over links"])
def test_restricting_to_training_rows_preserves_the_labelled_outputs(predictor):
    table, _ = generate_table()
    table |= {"id": np.arange(600), "label": np.where(np.arange(600) < 30, table["label"], np.nan)}
    source, target, strength = np.random.default_rng(1).integers(1, 600, (3, 900))
    model = pohlang.parse(
        'table "rows.csv" id id\npairs links = "links.csv" (source, target) value strength undirected\n'
        f"edges near = nearest 4 by x, y\nfit s to label\npredict s = {predictor}"
    )
    context = model.compile(table, data={"links": {"source": source, "target": target, "strength": strength}}).context
    problem = compile_target(context.model.targets["s"], context).problem
    graph, activations = problem.network.graph, np.random.default_rng(2).normal(size=(600, 1))
    rows, restricted, subgraph = adam._restrict_to_training_rows(problem, graph)
    assert 30 <= len(rows) < 300
    expected = problem.compute_objective({"values": adam.apply_normalized_adjacency(graph, activations).T})
    assert restricted.compute_objective(
        {"values": adam.apply_normalized_adjacency(subgraph, activations[rows]).T}
    ) == pytest.approx(expected)


def test_result_is_independent_of_the_thread_count():
    torch = pytest.importorskip("torch")
    model = pohlang.parse("fit s to x\npredict s = mlp(x, y) hidden 512 dropout 0.2")  # so that there are two chunks
    torch_thread_count, (table, _) = torch.get_num_threads(), generate_table()
    assert np.array_equal(*(model.compile(table, threads=threads).solve().values["s"] for threads in (1, 3)))
    assert torch.get_num_threads() == torch_thread_count
