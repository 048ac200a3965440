import pytest

import pohlang
from pohlang.errors import LimitError

PEOPLE = {"id": ["ann", "bo", "cy"], "x": [1.0, 2.0, 4.0], "city": ["Oslo", None, "Oslo"], "y": [1.0, 2.0, 3.0]}


def build_incidence(statements, frame=PEOPLE, **data):
    model = pohlang.parse(f'table "people.csv" id id\n{statements}\nfit score to y\nsmooth score over e')
    return model.compile(frame, data=data).incidence("e").toarray().T.tolist()


def test_a_row_with_an_empty_per_cell_keeps_its_column_but_joins_nothing():
    assert build_incidence("edges e = nearest 5 by x per city") == [[1, 0, 1], [0, 0, 0], [1, 0, 1]]


def test_families_are_concatenated():
    assert build_incidence("edges e = same city + all by x") == [[1, 0, 1], [1, 1, 1]]


@pytest.mark.parametrize(("option", "second"), [("", [0, 1, 0]), (" unlisted 0", [0, 0, 0])])
def test_members_are_listed_once_and_only_with_a_known_value(option, second):
    wrote = {"who": ["ann", "ann", "cy", "bo", "cy"], "paper": ["p", "p", "p", "q", "q"], "pages": [1, 2, 5, 0, None]}
    statements = f'pairs wrote = "w.csv" (who, paper of papers) value pages{option}\nedges e = members of wrote'
    assert build_incidence(statements, wrote=wrote) == [[1, 0, 1], second]


def test_a_limit_error_has_the_span_of_its_family():
    rows = range(30_000)
    frame = {"id": [f"r{row}" for row in rows], "x": list(rows), "y": list(rows)}
    with pytest.raises(LimitError) as raised:
        build_incidence("edges e = nearest 2 by x + within 1000 by x", frame)
    assert (raised.value.span.line, raised.value.span.column) == (2, 28)
