"""Writes the matrix files of `poh compile -o`."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from pohlang.cli.output_transaction import OutputTransaction
from pohlang.errors import LimitError, PohWarning, UsageError

if TYPE_CHECKING:
    from pohlang import Program

_MAX_COMPRESSED_NONZEROS = 5_000_000  # above this, compression would take far longer than compilation


def write_matrices(program: Program, directory: Path, outputs: OutputTransaction) -> tuple[list[str], list[str]]:
    """Write the matrices to `directory`. Return the paths written, and those skipped for exceeding a limit."""
    from scipy.sparse import save_npz

    model = program.context.model
    requested = [(name, kind) for name in model.edges for kind in ("incidence", "cooccurrence", "laplacian")]
    requested += [(name, kind) for name in model.rule_names for kind in ("relation", "partial_incidence")]
    paths = [directory / f"{name}.{kind}.npz" for name, kind in requested]
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot create the directory {directory}: {error.strerror}", hint="-o takes a directory"
        ) from None
    outputs.check_paths(*paths)
    written, skipped = [], []
    for (name, kind), path in zip(requested, paths, strict=True):
        try:
            matrix = getattr(program, kind)(name)
        except LimitError as error:
            stale = "; the file of that name is from an earlier run" if path.exists() else ""
            warnings.warn(PohWarning(f"skipped {path}: {error.message}{stale}", error.span, error.hint), stacklevel=1)
            skipped.append(str(path))
        else:
            save_npz(outputs.get_temporary_path(path), matrix, compressed=matrix.nnz <= _MAX_COMPRESSED_NONZEROS)
            written.append(str(path))
    return written, skipped
