"""The container format: an uncompressed zip of JSON and .npy arrays. Reading it executes none of its content."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from pohlang.errors import DataError
from pohlang.numerics.validation import SerializedDict, require_valid
from pohlang.tables import atomic_path
from pohlang.tables.output_paths import PathLike

FORMAT_NAME = "pohfit"
FORMAT_VERSION = 2  # the newest; a file has the version in its content, or else 1

_MANIFEST_NAME, _CONTENT_NAME, _ARRAY_KEY = "pohfit.json", "fit.json", "$array"
_MAX_MANIFEST_BYTES = 4096
_FIRST_MEMBER_NAME_BYTES = slice(30, 30 + len(_MANIFEST_NAME))  # in the zip's first local file header


def write_archive(content: SerializedDict, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """The output is deterministic. `path` must not be one of `inputs`."""
    members_by_array_id: dict[int, tuple[str, np.ndarray]] = {}

    def encode_numpy_value(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name, _ = members_by_array_id.setdefault(id(value), (f"arrays/{len(members_by_array_id)}.npy", value))
        return {_ARRAY_KEY: name}

    content_json = json.dumps(content, default=encode_numpy_value, allow_nan=False)
    with atomic_path(path, inputs) as temporary_path, ZipFile(temporary_path, "w") as archive:
        manifest = {"format": FORMAT_NAME, "version": content.get("version", 1)}
        archive.writestr(ZipInfo(_MANIFEST_NAME), json.dumps(manifest))
        archive.writestr(ZipInfo(_CONTENT_NAME), content_json)
        for name, array in members_by_array_id.values():
            with archive.open(ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array, order="C"), version=(1, 0), allow_pickle=False)


def read_archive(path: PathLike) -> SerializedDict:
    try:
        with open(path, "rb") as file:
            if file.read(_FIRST_MEMBER_NAME_BYTES.stop)[_FIRST_MEMBER_NAME_BYTES] != _MANIFEST_NAME.encode():
                raise DataError(f"{path} is not a saved fit", hint="make one with `poh solve MODEL --save FILE.pohfit`")
            with report_corruption(path), ZipFile(file) as archive:
                with archive.open(_MANIFEST_NAME) as manifest:
                    _check_version(json.loads(manifest.read(_MAX_MANIFEST_BYTES)), path)
                _check_member_sizes(archive, os.fstat(file.fileno()).st_size)
                get_array = cache(lambda name: _read_array(archive, name))
                return json.loads(
                    archive.read(_CONTENT_NAME),
                    object_hook=lambda item: get_array(item[_ARRAY_KEY]) if _ARRAY_KEY in item else item,
                )
    except FileNotFoundError:
        raise DataError(f"there is no file {path}", hint="make it with `poh solve MODEL --save FILE.pohfit`") from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}", hint="give the path of a saved fit") from None


@contextmanager
def report_corruption(path: PathLike) -> Iterator[None]:
    """Convert any exception from parsing or validating the file at `path` into a DataError."""
    try:
        yield
    except DataError, ImportError, MemoryError:
        raise
    except Exception as error:
        hint = "copy it again, or solve the model and save it again"
        raise DataError(f"{path} is damaged or truncated", hint=hint) from error


def _check_member_sizes(archive: ZipFile, file_size: int) -> None:
    """Without compression, the members cannot require more memory than `file_size`."""
    members = archive.infolist()
    for member in members:
        require_valid(member.compress_type == ZIP_STORED and member.compress_size == member.file_size)
    require_valid(sum(member.file_size for member in members) <= file_size)


def _check_version(manifest: SerializedDict, path: PathLike) -> None:
    version = manifest["version"]
    require_valid(manifest["format"] == FORMAT_NAME and isinstance(version, int) and version >= 1)
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} was saved by a newer pohlang: its format is version {version}, "
            f"and this one reads up to {FORMAT_VERSION}",
            hint="upgrade pohlang, or solve the model again with this version",
        )


def _read_array(archive: ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        require_valid(_read_declared_size(member) == archive.getinfo(name).file_size)
        member.seek(0)
        array = npy.read_array(member, allow_pickle=False)
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _read_declared_size(member: IO[bytes]) -> int:
    """Return the size in bytes that the .npy header implies."""
    require_valid(npy.read_magic(member) == (1, 0))
    shape, _, dtype = npy.read_array_header_1_0(member)
    require_valid(dtype.kind in "biuf")
    return member.tell() + math.prod(shape) * dtype.itemsize
