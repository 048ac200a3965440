"""Time each hand-written algorithm beside the library call that it replaces, on one thread. Prints a Markdown table."""

import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from measure import print_header, print_row, run_measured
from scipy import sparse
from scipy.sparse.linalg import eigsh, lobpcg
from scipy.spatial import KDTree
from workloads import generate_standard_workload

from pohlang.api.calls import call_context
from pohlang.neighbors.kd_tree import KDTreeIndex
from pohlang.numerics.eigensolver import RESIDUAL_TOLERANCE, compute_leading_eigenpairs
from pohlang.numerics.sorting import argsort_float
from pohlang.numerics.sparse_low_rank import SparsePlusLowRank
from pohlang.tables.arrow_utils import factorize

_WITHOUT_MALLOPT = "import pohlang.cli as cli; cli._keep_freed_memory = lambda: None; cli.main()"


def print_timings(job: str, library_name: str, own_call: Callable[[], object], library_call: Callable[[], object]):
    own_seconds, library_seconds = (min(timeit.repeat(call, number=1, repeat=2)) for call in (own_call, library_call))
    print_result(job, library_name, own_seconds, library_seconds)


def print_result(job: str, library_name: str, own_seconds: float, library_seconds: float) -> None:
    print_row(job, library_name, f"{own_seconds:.3f}", f"{library_seconds:.3f}", f"{library_seconds / own_seconds:.1f}")


def compare_neighbor_search(rng: np.random.Generator, point_count: int = 200_000) -> None:
    points, indices = rng.normal(size=(point_count, 4)), np.arange(point_count)

    def query_scipy() -> object:
        tree = KDTree(points, leafsize=40, balanced_tree=False)
        return tree.query(points[tree.indices], 11)

    def query_own() -> object:
        return KDTreeIndex(points, indices, np.zeros(point_count, np.int64)).query_nearest(indices, 11)

    print_timings(f"10 neighbors of {point_count:,} points in 4 dimensions", "SciPy `KDTree`", query_own, query_scipy)


def compare_eigensolvers(rng: np.random.Generator, node_count: int = 20_000, rank: int = 32) -> None:
    """The matrix is the normalized adjacency of a random graph with `rank` planted communities."""
    sources = rng.integers(node_count, size=5 * node_count)
    same_community = (sources + rank * rng.integers(node_count // rank, size=len(sources))) % node_count
    targets = np.where(rng.random(len(sources)) < 0.8, same_community, rng.integers(node_count, size=len(sources)))
    links = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(node_count, node_count))
    scaling = sparse.diags_array((links + links.T).sum(axis=1).clip(1) ** -0.5)
    matrix = (scaling @ (links + links.T) @ scaling).tocsr().astype(np.float32)
    no_columns = np.zeros((node_count, 0), np.float32)
    operator = SparsePlusLowRank(matrix.indptr.astype(np.int64), matrix.indices, matrix.data, no_columns, no_columns)
    start = rng.normal(size=(node_count, rank)).astype(np.float32)
    library_calls = {
        "SciPy `lobpcg`": lambda: lobpcg(matrix, start.copy(), tol=RESIDUAL_TOLERANCE, maxiter=500),
        "SciPy `eigsh`": lambda: eigsh(matrix, rank, which="LA", tol=RESIDUAL_TOLERANCE),
    }
    for name, call in library_calls.items():
        job = f"{rank} eigenvectors of a graph of {node_count:,} nodes"
        print_timings(job, name, lambda: compute_leading_eigenpairs(operator, rank, rng), call)


def compare_encoding_and_sorting(rng: np.random.Generator, count: int = 5_000_000) -> None:
    ids = pa.array(rng.integers(count // 2, size=count)).cast(pa.string())
    print_timings(f"encode {count:,} ids", "Arrow", lambda: factorize(ids), lambda: pc.dictionary_encode(ids))
    values = rng.normal(size=count)
    print_timings(f"argsort {count:,} floats", "numpy", lambda: argsort_float(values), lambda: np.argsort(values))


def compare_allocator_settings(row_count: int = 500_000) -> None:
    with tempfile.TemporaryDirectory() as directory:
        model = generate_standard_workload(row_count, Path(directory)) / "near.poh"
        arguments = ["solve", model, "-o", model.with_name("output.csv")]
        own_seconds, default_seconds = (
            run_measured([sys.executable, *entry_point, *arguments], repeat_count=2).seconds
            for entry_point in (["-m", "pohlang"], ["-c", _WITHOUT_MALLOPT])
        )
    print_result(f"`near` on {row_count:,} rows, file to file", "glibc's defaults", own_seconds, default_seconds)


if __name__ == "__main__":
    print_header("Hand-written code beside libraries", "job", "library", "pohlang, s", "library, s", "ratio")
    with call_context(threads=1):
        for compare in (compare_neighbor_search, compare_eigensolvers, compare_encoding_and_sorting):
            compare(np.random.default_rng(0))
    compare_allocator_settings()
