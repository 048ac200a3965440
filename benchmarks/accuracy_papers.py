"""Tables 1 and 3 of Feng et al., "Learning on Partial-Order Hypergraphs" (2018), and the Cora citations."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_header, print_row
from scipy import sparse
from scipy.stats import kendalltau, spearmanr
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import KNeighborsRegressor

import pohlang

MODELS = Path(__file__).resolve().parent.parent / "models"

# The method, our model, and the paper's figures as printed there.
TABLE_1 = (
    ("Simple Graph", "simple_graph", "0.074 0.870 0.970"),
    ("Hypergraph", "hypergraph", "0.067 0.876 0.974"),
    ("GMR (our form)", "views", "0.065 0.871 0.970"),
    ("POH-Salary", "poh_salary", "0.054 0.892 0.979"),
    ("POH-NCEE", "poh_ncee", "0.055 0.893 0.978"),
    ("POH-All", "poh_all", "0.053 0.898 0.980"),
    ("our best", "best", "- - -"),
)
TABLE_3 = (
    ("Simple Graph", "simple_graph", "0.999 0.137 0.200"),
    ("Hypergraph", "hypergraph", "1.000 0.165 0.240"),
    ("TMALL (our form)", "views", "0.979 - -"),
    ("POH-Follow", "poh_follow", "1.000 0.393 0.562"),
    ("POH-Loop", "poh_loop", "0.997 0.376 0.540"),
    ("POH-All", "poh_all", "0.989 0.419 0.592"),
    ("GCN", "gcn", "0.919 0.171 0.252"),
    ("LR-HG", "lr_hg", "0.846 0.117 0.182"),
    ("LR-POH", "lr_poh", "0.724 0.350 0.496"),
    ("our best", "best", "- - -"),
)


def _ours(directory: Path, methods: tuple[tuple[str, str, str], ...], metrics: tuple[str, ...], digits: int) -> None:
    for method, name, paper in methods:
        if name == "gcn" and not find_spec("torch"):
            print_row(method, "needs the extra `neural`", "", "", *paper.split(), "")
            continue
        model, table = pohlang.load(MODELS / directory.name / f"{name}.poh"), directory / f"{directory.name}.csv"
        tuned = " tune " in model.text.partition("\ntable")[2]
        result = model.tune(table) if tuned else model.evaluate(table)
        (scores,) = result.metrics.values()
        setting = ", ".join(f"{param} {value:g}" for param, value in result.best.items()) if tuned else "not tuned"
        print_row(method, *(f"{scores[metric].mean:.{digits}f}" for metric in metrics), *paper.split(), setting)


def _header(title: str, *metrics: str) -> None:
    print_header(title, "method", *metrics, *(f"paper's {metric}" for metric in metrics), "best on all folds")


def universities(directory: Path) -> None:
    _header("Table 1: universities, under nested tuning", "MAE", "tau", "rho")
    model = pohlang.parse("fit rank to rank_2015\nevaluate rank against rank_2016 by mae, tau, rho folds fold")
    scores = model.evaluate(directory / "universities.csv").metrics["rank"]
    print_row("last year's ranking", *(f"{score.mean:.4f}" for score in scores.values()), *"---", "")
    _ours(directory, TABLE_1, ("mae", "tau", "rho"), 4)


def videos(directory: Path) -> None:
    _header(
        "Table 3: videos, from followers and loops alone, which is not the paper's feature set", "nMSE", "tau", "rho"
    )
    _ours(directory, TABLE_3, ("nmse", "tau", "rho"), 3)
    table = pd.read_csv(directory / "videos.csv")
    features, truth = np.log(table[["followers", "loops"]].to_numpy()), table.popularity.to_numpy()

    def peer(name: str, predict: Callable[[np.ndarray], np.ndarray], in_units: bool = True) -> None:
        scores = []
        for fold in sorted(table.fold.unique()):
            held = (table.fold == fold).to_numpy()
            true, predicted = truth[held], predict(held)
            nmse = np.sum((true - predicted) ** 2) / np.sum(true**2)
            scores.append((nmse, kendalltau(true, predicted).statistic, spearmanr(true, predicted).statistic))
        nmse, *ranks = (f"{mean:.3f}" for mean in np.mean(scores, axis=0))
        print_row(name, nmse if in_units else "-", *ranks, *"---", "")

    peer("followers alone", lambda held: features[held, 0], in_units=False)
    for name, regressor in {
        "monotone boosting": HistGradientBoostingRegressor(monotonic_cst=[1, 1], random_state=0),
        "unconstrained boosting": HistGradientBoostingRegressor(random_state=0),
        "5 nearest neighbours": KNeighborsRegressor(5),
    }.items():
        peer(
            name, lambda held, r=regressor: np.exp(r.fit(features[~held], np.log(truth[~held])).predict(features[held]))
        )


def cora(directory: Path) -> None:
    print_header("Cora: topics from citations alone, in 10 folds", "method", "accuracy")
    model = pohlang.load(MODELS / "cora" / "smooth.poh")
    files = {"frame": directory / "papers.csv", "data": {"cites": directory / "citations.csv"}}
    for name, run in (("`smooth`, at the default weight", model.evaluate), ("`smooth`, nested tuning", model.tune)):
        print_row(name, f"{1 - run(**files).metrics['subject']['error'].mean:.3f}")
    print_row("label propagation, alpha 0.9", f"{_label_propagation(directory):.3f}")


def _label_propagation(directory: Path) -> float:
    """Zhou et al.'s iteration. A paper that no label reaches takes the commonest topic."""
    papers, citations = (
        pd.read_csv(directory / "papers.csv", index_col="paper"),
        pd.read_csv(directory / "citations.csv"),
    )
    ends = tuple(papers.index.get_indexer(citations[name]) for name in ("citing", "cited"))
    links = sparse.csr_array((np.ones(len(citations)), ends), shape=(len(papers),) * 2)
    links = (links + links.T).sign()
    scales = sparse.diags_array(links.sum(axis=1) ** -0.5)
    spreading, topics = scales @ links @ scales, pd.get_dummies(papers.topic).to_numpy(float)
    accuracies = []
    for fold in papers.fold.unique():
        held = (papers.fold == fold).to_numpy()
        scores = labels = topics * ~held[:, None]
        for _ in range(200):
            scores = 0.9 * (spreading @ scores) + 0.1 * labels
        chosen = np.where(scores.any(axis=1), scores.argmax(axis=1), labels.sum(axis=0).argmax())
        accuracies.append(np.mean((chosen == topics.argmax(axis=1))[held]))
    return float(np.mean(accuracies))
