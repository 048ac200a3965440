"""The `.pohfit` format: backward compatibility, minimal content, and rejection of corrupt files."""

import io
import json
import os
import random
import tracemalloc
import zipfile

import numpy as np
import pytest

import pohlang
from tests.inference.examples import (
    MODELS,
    TRAINING,
    VERSION_1_DIRECTORY,
    assert_tables_close,
    generate_people,
    solve_model,
)

EDIT_COUNT = int(os.environ.get("POH_EDITS", "40"))

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(members, path, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def encode_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("name", MODELS)
def test_version_1_still_predicts_what_it_did(name):
    case = json.loads((VERSION_1_DIRECTORY / f"{name}.json").read_text())
    actual = (
        pohlang.load_fit(VERSION_1_DIRECTORY / f"{name}.pohfit")
        .predict(case["frame"], case["data"], labels="use")
        .table.to_pydict()
    )
    assert_tables_close(actual, case["expected"], 1e-3 if "lfl" in MODELS[name] else 1e-6)  # lfl stops near its optimum


def test_a_linear_fit_holds_no_rows(tmp_path):
    text = "fit wage to pay\npredict wage = linear(age, town)\nhours>(i,j) -> wage>(i,j)"
    for row_count in (50, 5_000):
        solve_model(text, generate_people(row_count, "person", 0)).save(tmp_path / f"{row_count}.pohfit")
    assert (tmp_path / "5000.pohfit").stat().st_size < (tmp_path / "50.pohfit").stat().st_size + 50


def test_only_the_columns_that_rules_read_are_held(tmp_path):
    text = 'table "t.csv" id person\nlet rate = hours / age\nfit wage to pay\ntown=(i,j) & rate>(i,j) -> wage>(i,j)'
    solve_model(text).save(tmp_path / "fit.pohfit")
    members = read_members(tmp_path / "fit.pohfit")
    arrays = [np.load(io.BytesIO(content)) for name, content in members.items() if name.endswith(".npy")]
    assert [column["name"] for column in json.loads(members["fit.json"])["columns"]] == ["town", "rate"]
    assert sum(array.size == len(TRAINING["age"]) for array in arrays) == 3  # and the values
    assert b"old1" not in members["fit.json"] and b"skills" not in members["fit.json"]


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"pairs"}))  # loading "pairs" unshares one array
def test_saving_a_loaded_fit_gives_the_same_bytes(name, tmp_path):
    pohlang.load_fit(VERSION_1_DIRECTORY / f"{name}.pohfit").save(tmp_path / "again.pohfit")
    assert (tmp_path / "again.pohfit").read_bytes() == (VERSION_1_DIRECTORY / f"{name}.pohfit").read_bytes()


@pytest.mark.parametrize("name", ["t.csv", "m.poh"])
def test_saving_never_overwrites_an_input(name, tmp_path):
    (tmp_path / "t.csv").write_text("y\n1\n2\n")
    (tmp_path / "m.poh").write_text('table "t.csv"\nfit t to y')
    with pytest.raises(pohlang.UsageError, match="one of the inputs"):
        pohlang.load(tmp_path / "m.poh").compile().solve().save(tmp_path / name)


def test_other_files_are_rejected(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "table").write_text("a,b\n" * 100)
    write_members({"data.xml": "<a/>"}, tmp_path / "zip")
    for name, message_pattern in (
        ("empty", "not a saved fit"),
        ("table", "not a saved fit"),
        ("zip", "not a saved fit"),
        ("absent", "no file"),
        (".", "cannot read"),
    ):
        with pytest.raises(pohlang.DataError, match=message_pattern):
            pohlang.load_fit(tmp_path / name)


def test_a_newer_version_is_reported(tmp_path):
    path = write_members(
        {"pohfit.json": '{"format": "pohfit", "version": 3}', "other": "?"}, tmp_path / "f", zipfile.ZIP_DEFLATED
    )
    with pytest.raises(pohlang.DataError, match="newer pohlang: its format is version 3"):
        pohlang.load_fit(path)


def test_truncated_or_flipped_bytes_are_refused_or_harmless(tmp_path):
    original_bytes, case = (
        (VERSION_1_DIRECTORY / "linear.pohfit").read_bytes(),
        json.loads((VERSION_1_DIRECTORY / "linear.json").read_text()),
    )
    rng, path = random.Random(0), tmp_path / "fit.pohfit"
    expected = pohlang.load_fit(VERSION_1_DIRECTORY / "linear.pohfit").predict(case["frame"]).table
    for length in rng.sample(range(50, len(original_bytes)), 40):
        path.write_bytes(original_bytes[:length])
        with pytest.raises(pohlang.DataError, match="damaged or truncated"):
            pohlang.load_fit(path)
    for position in rng.sample(range(len(original_bytes)), 300):
        path.write_bytes(
            original_bytes[:position]
            + bytes([original_bytes[position] ^ 1 << rng.randrange(8)])
            + original_bytes[position + 1 :]
        )
        try:
            fit = pohlang.load_fit(path)
        except pohlang.DataError:
            continue
        assert fit.predict(case["frame"]).table.equals(expected)  # the bit was in zip metadata


@pytest.mark.parametrize("corruption", ["shape", "rows", "compressed", "pickle"])
def test_a_false_size_or_a_pickle_is_refused_before_it_takes_memory(corruption, tmp_path):
    members, compression = read_members(VERSION_1_DIRECTORY / "free.pohfit"), zipfile.ZIP_STORED
    if corruption == "shape":
        np.lib.format.write_array_header_1_0(
            header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
        )
        members["arrays/0.npy"] = header.getvalue()
    elif corruption == "rows":
        members["fit.json"] = json.dumps(json.loads(members["fit.json"]) | {"rows": 10**9})
    elif corruption == "compressed":
        members["arrays/0.npy"], compression = encode_npy(np.zeros(3_000_000)), zipfile.ZIP_DEFLATED
    else:
        members["arrays/0.npy"] = encode_npy(np.array([{}], object))
    path = write_members(members, tmp_path / "fit.pohfit", compression)
    pohlang.load_fit(VERSION_1_DIRECTORY / "free.pohfit")  # imports take memory too
    tracemalloc.start()
    with pytest.raises(pohlang.DataError, match="damaged"):
        pohlang.load_fit(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000


def generate_key_paths(item, path=()):
    yield path
    if isinstance(item, dict | list) and "$array" not in item:
        for key in item if isinstance(item, dict) else range(len(item))[:2]:
            yield from generate_key_paths(item[key], (*path, key))


@pytest.mark.parametrize("name", MODELS)
def test_an_edited_file_raises_only_poh_errors(name, tmp_path):
    members, case = (
        read_members(VERSION_1_DIRECTORY / f"{name}.pohfit"),
        json.loads((VERSION_1_DIRECTORY / f"{name}.json").read_text()),
    )
    rng, rejected_count = random.Random(0), 0
    key_paths = list(generate_key_paths(json.loads(members["fit.json"])))[1:]
    arrays = [{"$array": member} for member in members if member.endswith(".npy")]
    for _ in range(EDIT_COUNT):
        *parent_keys, last_key = position = rng.choice(key_paths)
        item = content = json.loads(members["fit.json"])
        for key in parent_keys:
            item = item[key]
        item[last_key] = rng.choice([None, -1, 0, 10**6, "text", [], {}, *rng.sample(arrays, 4)])
        print(position, item[last_key])
        path = write_members(members | {"fit.json": json.dumps(content)}, tmp_path / "fit.pohfit")
        try:
            pohlang.load_fit(path).predict(case["frame"], case["data"], labels="use")
        except pohlang.PohError:
            rejected_count += 1
    assert rejected_count > EDIT_COUNT / 2
