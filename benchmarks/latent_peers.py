"""The peers of latent.py. `python latent_peers.py NAME DIRECTORY` prints the scores of the function NAME as JSON.

Each peer imports only its own library, so that peers can be installed in different environments.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

SIDE_COLUMNS = ("student", "lecturer", "studage", "dept", "lectage", "service")


def compute_probability_scores(probabilities: np.ndarray, outcomes: np.ndarray) -> dict[str, float]:
    """Return the log loss, and the calibration error over all levels' probabilities in 15 bins."""
    is_observed = outcomes[:, None] == np.arange(probabilities.shape[1])
    bins = np.minimum(probabilities.ravel() * 15, 14).astype(int)
    gaps = np.bincount(bins, (probabilities - is_observed).ravel())
    return {"logloss": -np.log(probabilities[is_observed]).mean(), "calibration": np.abs(gaps).sum() / is_observed.size}


def _read_ratings(directory: Path) -> tuple[pd.DataFrame, np.ndarray]:
    ratings = pd.read_csv(directory / "ratings.csv")
    for side in ("students.csv", "lecturers.csv"):
        ratings = ratings.merge(pd.read_csv(directory / side), how="left")
    return ratings, (ratings.fold == 1).to_numpy()


def _compute_rmse(predicted: np.ndarray, truth: pd.Series) -> dict[str, float]:
    return {"rmse": float(np.sqrt(np.mean((predicted - truth.to_numpy()) ** 2)))}


def surprise_svd(directory: Path) -> dict[str, float]:
    from surprise import SVD, Dataset, Reader

    ratings, test = _read_ratings(directory)
    training_data = Dataset.load_from_df(ratings[~test][["student", "lecturer", "rating"]], Reader(rating_scale=(1, 5)))
    model = SVD(random_state=0).fit(training_data.build_full_trainset())
    pairs = zip(ratings.student[test], ratings.lecturer[test], strict=True)
    return _compute_rmse(np.array([model.predict(*pair).est for pair in pairs]), ratings.rating[test])


def myfm_probit(directory: Path) -> dict[str, float]:
    """Rank 10 and 200 Gibbs sweeps, with every column one-hot and in a prior group of its own."""
    from myfm import MyFMOrderedProbit

    ratings, test = _read_ratings(directory)
    blocks = [
        sparse.csr_matrix(pd.get_dummies(ratings[name], sparse=True, dtype=float).sparse.to_coo())
        for name in SIDE_COLUMNS
    ]
    design, levels = sparse.hstack(blocks).tocsr(), ratings.rating.to_numpy() - 1
    model = MyFMOrderedProbit(rank=10, random_seed=0)
    shapes = [block.shape[1] for block in blocks]
    model.fit(design[~test], levels[~test], n_iter=200, n_kept_samples=195, group_shapes=shapes)
    probabilities = model.predict_proba(design[test])
    return _compute_rmse(probabilities @ np.arange(1, 6), ratings.rating[test]) | compute_probability_scores(
        probabilities, levels[test]
    )


def _compute_cv_error(
    model: object, observations: pd.DataFrame, rows: pd.DataFrame, fold_count: int
) -> dict[str, float]:
    """Return the mean error, imputing column means and selecting C by 3-fold validation on the training rows."""
    from sklearn.impute import SimpleImputer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline

    first, second, value = observations.columns
    matrix = observations.pivot(index=first, columns=second, values=value).loc[rows[first]].to_numpy(float)
    search = GridSearchCV(Pipeline([("fill", SimpleImputer()), ("model", model)]), {"model__C": [0.1, 1, 10]}, cv=3)
    labels, errors = rows.iloc[:, 1].to_numpy(), []
    for fold in range(1, fold_count + 1):
        test = (rows.fold == fold).to_numpy()
        errors.append(np.mean(search.fit(matrix[~test], labels[~test]).predict(matrix[test]) != labels[test]))
    return {"error": float(np.mean(errors))}


def senator_logistic(directory: Path) -> dict[str, float]:
    from sklearn.linear_model import LogisticRegression

    votes = pd.read_csv(directory / "votes.csv")
    votes["vote"] = np.where(votes.vote == "yea", 1, -1)
    return _compute_cv_error(LogisticRegression(max_iter=1_000), votes, pd.read_csv(directory / "senators.csv"), 10)


def usps_logistic(directory: Path) -> dict[str, float]:
    from sklearn.linear_model import LogisticRegression

    pixels, images = pd.read_csv(directory / "pixels.csv.gz"), pd.read_csv(directory / "images.csv")
    return _compute_cv_error(LogisticRegression(max_iter=1_000), pixels, images, 3)


def usps_svm(directory: Path) -> dict[str, float]:
    from sklearn.svm import SVC

    return _compute_cv_error(SVC(), pd.read_csv(directory / "pixels.csv.gz"), pd.read_csv(directory / "images.csv"), 3)


def blogcatalog_spectral(directory: Path) -> dict[str, float]:
    """128 Laplacian eigenvectors with unit rows. C and a threshold are chosen on a fifth of the training rows."""
    from scipy.sparse.linalg import eigsh
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import normalize

    bloggers, edges = pd.read_csv(directory / "bloggers.csv"), pd.read_csv(directory / "edges.csv.gz")
    ends = [pd.Index(bloggers.blogger).get_indexer(edges[end]) for end in ("source", "target")]
    links = sparse.csr_matrix((np.ones(len(edges)), ends), shape=(len(bloggers),) * 2)
    scale = sparse.diags(np.ravel((links + links.T).sum(axis=1)) ** -0.5)
    features = normalize(eigsh(scale @ (links + links.T) @ scale, 128, which="LA", v0=np.ones(len(bloggers)))[1])
    tags, scores = bloggers.tags.str.get_dummies("|").to_numpy(), []

    def predict_probabilities(inverse_penalty: float, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        model = OneVsRestClassifier(LogisticRegression(alpha=1 / inverse_penalty, max_iter=1_000))
        return model.fit(features[train], tags[train]).predict_proba(features[test])

    for fold in (1, 2, 3):
        test = (bloggers.fold == fold).to_numpy()
        inner = ~test & (np.random.default_rng(0).random(len(test)) < 0.2)
        validation_probabilities = {
            inverse_penalty: predict_probabilities(inverse_penalty, ~test & ~inner, inner)
            for inverse_penalty in (1, 3, 10)
        }
        settings = [
            (inverse_penalty, threshold)
            for inverse_penalty in validation_probabilities
            for threshold in np.arange(0.1, 0.4, 0.02)
        ]
        inverse_penalty, threshold = max(
            settings, key=lambda s: f1_score(tags[inner], validation_probabilities[s[0]] > s[1], average="micro")
        )
        predicted = predict_probabilities(inverse_penalty, ~test, test) > threshold
        scores.append(
            [f1_score(tags[test], predicted, average=mean, zero_division=np.nan) for mean in ("micro", "macro")]
        )
    return dict(zip(("f1_micro", "f1_macro"), np.mean(scores, axis=0), strict=True))


if __name__ == "__main__":
    peers = (surprise_svd, myfm_probit, senator_logistic, usps_logistic, usps_svm, blogcatalog_spectral)
    print(json.dumps({peer.__name__: peer for peer in peers}[sys.argv[1]](Path(sys.argv[2]))))
