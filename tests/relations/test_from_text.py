"""Rule bodies parsed from text, on columns built by the earlier stages."""

import numpy as np
import pytest

from pohlang import check, data, syntax
from pohlang.relations import compile_relation

ROWS_CSV = """\
id,city,grade,hired,pay
a,Paris,low,2020-01-01,1
b,Paris,high,2020-01-31,2
c,Rome,mid,2020-02-01,3
d,,high,,4
"""


@pytest.mark.parametrize(
    ("body", "pairs"),
    [
        ("grade>(i,j)", "ba bc ca da dc"),
        ("hired>(i,j) by 30", "ca"),
        ("hired>(j,i) by 29", "ab ac"),
        ("!(hired>(i,j) by 1 | hired<(i,j) by 1)", "bc cb"),
        ("city!=(i,j) & grade>=(i,j)", "bc ca"),
        ('city(i) = "Paris" & pay(j) > 1', "ab ac ad bc bd"),
        ('!city(i) = "Paris" | pay(i) > 3', "ca cb cd da db dc"),
        ("won(j,i) & pay>(i,j)", "ba"),
    ],
)
def test_bodies(body, pairs, tmp_path):
    (tmp_path / "rows.csv").write_text(ROWS_CSV)
    (tmp_path / "won.csv").write_text("winner,loser\na,b\nd,c\n")
    text = f"""\
table "rows.csv" id id
pairs won = "won.csv" (winner, loser)
order grade: "low" < "mid" < "high"
fit score to pay
{body} -> score>(i,j)
"""
    model = syntax.parse(text, file="model.poh", directory=tmp_path)
    sources = data.open_sources(model)
    checked = check.check_model(model, sources)
    (rule,) = checked.targets["score"].rules
    matrix = compile_relation(rule.body, data.build_dataset(checked, sources), {}).build_partial_incidence()
    assert ["abcd"[i] + "abcd"[j] for i, j in np.argwhere(matrix.toarray())] == pairs.split()
