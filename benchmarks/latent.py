"""The latent-feature models: against each other, beside their peers, and at scale. Prints Markdown tables.

`slides`, `labels` and `ratings` need the senator, usps, blogcatalog and insteval folders; `scale` generates its data.
"""

import argparse
import os
import re
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import latent_data
import pandas as pd
from latent_peers import compute_probability_scores
from measure import POH, CommandFailed, print_header, print_row, run_measured

import pohlang

HERE = Path(__file__).parent
MODELS = HERE.parent / "models" / "latent"
TRANSFORMS = ("adjacency", "modularity", "laplacian")


@dataclass(frozen=True)
class Task:
    """A data set: its files by the names that the models give them, and the table whose `fold` column is scored."""

    name: str
    files: dict[str, str]
    folds: int
    fold_table: str = ""

    def prepare_paths(self, options: argparse.Namespace, folds: int | None = None) -> dict[str, Path]:
        """Return the data paths, keeping only the first `folds` folds. A row without a fold is always trained on."""
        paths = {name: options.data / self.name / file for name, file in self.files.items()}
        table = pd.read_csv(paths[self.fold_table], dtype=str)
        table["fold"] = table.fold.where(table.fold.astype(int) <= (folds or self.folds))
        paths[self.fold_table] = options.directory / f"{self.name}.csv"
        table.to_csv(paths[self.fold_table], index=False)
        return paths


SENATOR = Task("senator", {"": "senators.csv", "votes": "votes.csv"}, 10)
USPS = Task("usps", {"": "images.csv", "pixels": "pixels.csv.gz"}, 3)
BLOGCATALOG = Task("blogcatalog", {"": "bloggers.csv", "friends": "edges.csv.gz"}, 3)
INSTEVAL = Task("insteval", {"": "students.csv", "lecturers": "lecturers.csv", "ratings": "ratings.csv"}, 1, "ratings")


def build_model_text(name: str, factor: str | None = None) -> str:
    """Return the model `name` of models/latent, with `factor` replacing its method and options before `side`."""
    text = (MODELS / f"{name}.poh").read_text()
    return re.sub(r"(?m)^(factor \w+ by ).*?(?= side |$)", rf"\g<1>{factor}", text) if factor else text


def get_mean_scores(scores: dict) -> dict[str, float]:
    (subject_scores,) = scores.values()
    return {metric: score["mean"] for metric, score in subject_scores.items()}


def format_scores(scores: dict[str, float]) -> str:
    return " / ".join(f"{score:.3f}" for score in scores.values())


def run_peer(name: str, task: Task, options: argparse.Namespace, python: str = sys.executable) -> tuple[dict, float]:
    measurement = run_measured([python, HERE / "latent_peers.py", name, options.data / task.name])
    return measurement.json, measurement.seconds


def build_command(subcommand: str, text: str, data: dict[str, Path], options: argparse.Namespace) -> list[object]:
    path = options.directory / "model.poh"
    path.write_text(text)
    data_arguments = [
        argument for name, file in data.items() for argument in ("--data", f"{name}={file}" if name else file)
    ]
    return [*POH, subcommand, path, *data_arguments, "--json"]


def slides(options: argparse.Namespace) -> None:
    """Menon and Elkan's comparison. The penalty of smf is left to the program, since it depends on the transform."""
    for task, folds, rank, lfl_penalty in ((SENATOR, 10, 5, 3), (USPS, 3, 40, 6), (BLOGCATALOG, 1, 64, 10)):
        score = "F1 micro / macro" if task is BLOGCATALOG else "error"
        print_header(f"{task.name}: {score}, training and test, rank {rank}, {folds} fold(s)", "method", *TRANSFORMS)
        data = task.prepare_paths(options, folds)
        for method in ("socdim", "smf", f"lfl penalty {lfl_penalty}"):
            cells = []
            for transform in TRANSFORMS:
                model = pohlang.parse(build_model_text(task.name, f"{method} rank {rank} transform {transform}"))
                evaluation = model.evaluate(data=data)
                cells.append(
                    f"{format_scores(get_mean_scores(evaluation.training))}; "
                    f"**{format_scores(get_mean_scores(evaluation.metrics))}**"
                )
            print_row(f"`{method}`", *cells)


def labels(options: argparse.Namespace) -> None:
    print_header("Labels, beside scikit-learn", "data", "folds", "model", "error, or F1 micro / macro", "s")
    for task, models, peers in (
        (SENATOR, ["senator"], ["senator_logistic"]),
        (USPS, ["usps", "usps_neighbours"], ["usps_logistic", "usps_svm"]),
        (BLOGCATALOG, ["blogcatalog"], ["blogcatalog_spectral"]),
    ):
        for name in models:
            measurement = run_measured(
                build_command("evaluate", build_model_text(name), task.prepare_paths(options), options)
            )
            scores = format_scores(get_mean_scores(measurement.json["metrics"]))
            print_row(task.name, f"1-{task.folds}", f"`{name}.poh`", scores, f"{measurement.seconds:.1f}")
        for name in peers:
            scores, seconds = run_peer(name, task, options)
            print_row(
                task.name,
                f"1-{task.folds}",
                name.replace(task.name + "_", "sklearn "),
                format_scores(scores),
                f"{seconds:.1f}",
            )


def ratings(options: argparse.Namespace) -> None:
    print_header("insteval, fold 1, file to score on one core", "model", "RMSE", "log loss", "calibration error", "s")

    def print_result(name: str, scores: dict[str, float], seconds: float) -> None:
        columns = (f"{scores[key]:.4f}" if key in scores else "" for key in ("rmse", "logloss", "calibration"))
        print_row(name, *columns, f"{seconds:.1f}")

    data = INSTEVAL.prepare_paths(options)
    for factor in ("lfl", "lfl rank 4 penalty 20", "lfl nominal", "mf"):
        text = build_model_text("insteval", factor)
        text = text.replace(", logloss", "") if factor == "mf" else text
        evaluation = pohlang.parse(text).evaluate(data=data)  # this also leaves the kernels compiled for the timed run
        scores = get_mean_scores(evaluation.metrics)
        if factor != "mf":
            predicted = evaluation.predictions["ratings"].to_pandas()
            scores |= compute_probability_scores(
                predicted.filter(like="prediction[").to_numpy(), predicted.truth.to_numpy() - 1
            )
        print_result(f"`{factor}`", scores, run_measured(build_command("evaluate", text, data, options)).seconds)
    for name, title in (("surprise_svd", "Surprise SVD, defaults"), ("myfm_probit", "myfm ordered probit")):
        try:
            print_result(title, *run_peer(name, INSTEVAL, options, options.peer_python))
        except CommandFailed as error:
            print_row(title, f"failed: {str(error).splitlines()[-1]}")


def scale(options: argparse.Namespace) -> None:
    """`poh solve` from the files, so the times include reading them and, for a graph, fitting the labels."""
    names = "model", "size", "s", "peak MB", "iterations", "status", "s at a tenth", "ratio", "gain from 2 threads"
    print_header("Generated data, one core", *names)
    stars = 'pairs p = "ratings.parquet" (user, item of items) value stars\nfactor p by {} rank 16 penalty {}'
    links = (
        'table "rows.parquet" id id\npairs p = "links.parquet" (source, target) undirected\n'
        "factor p by {} rank 24 {}\npredict group = latent(p) penalty 0.001\nfit group to label as class"
    )
    for method, setting in (("mf", 20), ("lfl", 10), ("socdim", "transform laplacian"), ("smf", "penalty 0.01")):
        uses_ratings = method in ("mf", "lfl")
        text, largest = (
            (stars if uses_ratings else links).format(method, setting),
            (10_000_000 if uses_ratings else 1_000_000),
        )
        runs = []
        for size, core_count in (
            (largest // 100, 1),
            (largest // 10, 1),
            (largest, 1),
            (largest, 2),
        ):  # the first compiles
            if uses_ratings:
                data = {"p": latent_data.generate_ratings(options.directory, size)}
            else:
                data = dict(zip(("", "p"), latent_data.generate_graph(options.directory, size), strict=True))
            if core_count <= len(os.sched_getaffinity(0)):
                runs.append(run_measured(build_command("solve", text, data, options), core_count))
        _, tenth, full_size, *threaded = runs
        summary = full_size.json["factors"]["p"]
        size_name = f"{largest:,} {'ratings' if uses_ratings else 'rows'}"
        columns = f"{full_size.seconds:.1f}", f"{full_size.megabytes:.0f}", summary["iterations"], summary["status"]
        speedups = [f"{full_size.seconds / threaded_run.seconds:.2f}" for threaded_run in threaded]
        print_row(
            f"`{method}`",
            size_name,
            *columns,
            f"{tenth.seconds:.1f}",
            f"{full_size.seconds / tenth.seconds:.1f}",
            *speedups,
        )


if __name__ == "__main__":
    sections = {section.__name__: section for section in (slides, labels, ratings, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(sections)}; default: all")
    parser.add_argument(
        "--data", type=Path, default=HERE.resolve().parents[1] / "shared" / "data", help="the data sets"
    )
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has Surprise and myfm")
    parser.add_argument("--directory", type=Path, help="keep the generated tables here")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"no such section: {', '.join(unknown)}")
    warnings.simplefilter("ignore", pohlang.PohWarning)
    with tempfile.TemporaryDirectory() as temporary_directory:
        arguments.directory = arguments.directory or Path(temporary_directory)
        for section_name in arguments.sections or sections:
            sections[section_name](arguments)
