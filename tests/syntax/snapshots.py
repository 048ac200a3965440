"""Snapshots of messages: a file of cases, each a title, a model and what the user is told.

To accept changed messages, run the tests with POH_UPDATE_SNAPSHOTS=1 and read the diff.
"""

import os

import pytest

from pohlang.errors import PohError

TITLE, OUTPUT_PREFIX = "=== ", "---\n"


def read_cases(path):
    """The title and model of each case."""
    for case in ("\n" + path.read_text(encoding="utf-8")).split("\n" + TITLE)[1:]:
        title, _, rest = case.partition("\n")
        yield title, rest.partition(OUTPUT_PREFIX)[0].rstrip("\n") + "\n"


def assert_messages(path, run):
    actual_output = []
    for title, model in read_cases(path):
        try:
            run(model)
        except PohError as error:
            actual_output.append(f"{TITLE}{title}\n{model}{OUTPUT_PREFIX}{error}\n")
        else:
            pytest.fail(f"no error for: {title}")
    if os.environ.get("POH_UPDATE_SNAPSHOTS"):
        path.write_text("\n".join(actual_output), encoding="utf-8")
    assert "\n".join(actual_output) == path.read_text(encoding="utf-8")
