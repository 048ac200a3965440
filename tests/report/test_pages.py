"""Reports, as a parser and as a browser see them."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest

import pohlang
from pohlang.report import charts, html_renderer, hypergraph_plot

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

SPECIAL_CHARACTER_TEXT = ["<script>alert(1)</script>", "$\\frac{a$ & $b$", "</svg><img src=x>", '"_价格']
MODEL = """table "t.csv" id `<b>id</b>`  # </pre><script>alert(2)</script>
fit score to y
fit kind to c as class
edges near = nearest 3 by x
smooth score over near weight 0.2
rule pay: `$g$`=(i,j) & x>(i,j) -> score>(i,j) weight 0.1
evaluate score by mae folds 2
evaluate kind by error folds 2
"""
FRAME = {
    "<b>id</b>": [*SPECIAL_CHARACTER_TEXT, "e", "f"],
    "$g$": list("aaabbb"),
    "x": [1, 2, 3, 1.5, 2.5, 3.5],
    "y": [9, 1, 5, 2, 4, 8],
    "c": [SPECIAL_CHARACTER_TEXT[2], "$x$"] * 3,
}


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts, self._open = [], [], {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._open = tag
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, text):
        self.texts.setdefault(self._open, []).append(text)

    def assert_is_inert(self):
        assert not {"script", "img", "b", "link", "iframe"} & set(self.tags)
        assert all(link.startswith(("#", "data:image/png")) for link in self.links)


@pytest.fixture(scope="module")
def solution():
    return pohlang.parse(MODEL).compile(FRAME).solve()


@pytest.fixture(scope="module")
def report(solution, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "r.html"
    with matplotlib.rc_context({"text.usetex": True, "font.size": 31}):
        solution.report(path)
        assert matplotlib.rcParams["font.size"] == 31 and matplotlib.rcParams["svg.fonttype"] == "path"
    return path


def test_it_has_every_part_and_users_text_stays_text(report, solution):
    html = report.read_text()
    page = ParsedPage(html)
    page.assert_is_inert()
    assert "http" not in html.replace("http-equiv", "")
    parts = ("The model", "labels against values", "biggest movers", "before and after", "hypergraph", "convergence")
    assert all(any(part in heading for heading in page.texts["h3"]) for part in parts)
    assert {*SPECIAL_CHARACTER_TEXT, "$x$", "a hyperedge of same $g$"} <= set(page.texts["text"])
    assert '<span class="k">fit</span>' in html
    furthest = np.argmax(abs(solution.values["score"] - FRAME["y"]))
    assert ParsedPage(html.partition("biggest movers")[2]).texts["td"][0] == FRAME["<b>id</b>"][furthest]


def test_report_opens_with_the_decision_and_ends_with_the_solver(tmp_path):
    model = pohlang.parse("""
        fit pay to salary
        bound pay at least salary
        bound sum(pay - salary) at most 400
        rule grades: team=(i,j) & grade>(i,j) -> pay>=(i,j) hard""")
    frame = {"team": list("aabbb"), "grade": [1, 2, 1, 2, 3], "salary": [300, 200, 100, 400, 1000]}
    model.compile(frame).solve().report(tmp_path / "report.html")
    page = ParsedPage((tmp_path / "report.html").read_text())
    headings, paragraphs, cells = ([text for text in page.texts[tag] if text.strip()] for tag in ("h3", "p", "td"))
    assert headings[:4] == ["What changed", "Budgets and bounds", "pay: totals by group", "Each rule, before and after"]
    assert headings[-2:] == ["The solver", "pay: convergence"]
    assert paragraphs[0] == "pay: 1 of 5 rows changed: 1 up by 100 in all."
    assert "from 2,000 to 2,100 (+5.0%)" in paragraphs[1]
    assert cells[:5] == ["100", "400", "25", "300", "no"]
    assert cells[8:16] == ["a", "2", "1", "500", "600", "100", "250", "300"]
    assert "rule grades, with 1" in cells


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser(report, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --enable-logging=stderr --window-size=1000,2000"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    screenshot = tmp_path / "shot.png"
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--screenshot={screenshot}",
        "--dump-dom",
    ]
    completed = subprocess.run([*command, report.as_uri()], capture_output=True, text=True, timeout=180, check=True)
    page = ParsedPage(completed.stdout)
    page.assert_is_inert()
    assert page.tags.count("svg") == page.tags.count("figcaption") >= 8
    assert set(SPECIAL_CHARACTER_TEXT) <= set(page.texts["text"]) and "CONSOLE" not in completed.stderr

    from matplotlib.image import imread

    below_the_headings = imread(screenshot)[900:, :, :3]
    dots = (abs(below_the_headings - [0.5, 0.66, 0.81]) < 0.03).all(axis=2)  # translucent blue on white
    assert dots.sum() > 20


def test_an_evaluations_report(tmp_path):
    pohlang.parse(MODEL).evaluate(FRAME).report(tmp_path / "e.html")
    page = ParsedPage((tmp_path / "e.html").read_text())
    page.assert_is_inert()
    assert {"mae of score", "error of kind", "truth", SPECIAL_CHARACTER_TEXT[2]} <= set(page.texts["text"])


def test_it_is_never_written_over_the_model_or_its_data(tmp_path):
    (tmp_path / "t.csv").write_text("y\n1\n2\n")
    (tmp_path / "m.poh").write_text('table "t.csv"\nfit s to y\n')
    solution = pohlang.load(tmp_path / "m.poh").compile().solve()
    for name in ("t.csv", "m.poh"):
        with pytest.raises(pohlang.UsageError, match="one of the inputs"):
            solution.report(tmp_path / name)


def test_it_stays_small_at_a_million_rows(tmp_path):
    y = np.random.default_rng(0).normal(size=1_000_000)
    y[::10] = np.nan
    pohlang.parse("fit s to y\nbound s at most 1").compile({"y": y}).solve().report(tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text()
    assert len(html) < 200_000 and "900,000 rows" in html and "hypergraph" not in html


def test_a_page_has_a_limit_whatever_the_model():
    html = html_renderer.render_page("many", ["é" * 5_000] * 1_000)
    assert len(html.encode()) < 2_000_000 and "The rest is left out" in html


@pytest.mark.parametrize("values", [[3.0, 3.0], [0.0, 0.0], [1e-12, 2e-12], [1e12, 1e12 + 1], [-1e200, 1e200]])
def test_plots_take_any_range(values):
    many = np.resize(values, 2_000)
    for figure in (charts.plot_scatter(many, many, ("a", "b")), charts.plot_histogram(many, "a")):
        assert "nan" not in figure.svg.split("base64")[0]


def test_arrows_that_follow_from_others_are_left_out():
    ranks = np.array([2, 0, 1, 3])
    assert sorted(hypergraph_plot._select_covering_pairs(ranks[:, None] < ranks, ranks)) == [(0, 3), (1, 2), (2, 0)]


def test_everything_shows_itself_in_a_notebook(solution):
    model = pohlang.parse(MODEL)
    displayed = {
        model: "8 statements",
        model.compile(FRAME): "6 rows; targets: score, kind; rules: pay",
        solution: "Optimal: objective",
        model.evaluate(FRAME): "mae",
        solution.explain(SPECIAL_CHARACTER_TEXT[0]): "fit to y",
    }
    for displayable, word in displayed.items():
        assert word in repr(displayable)
        page = ParsedPage(displayable._repr_html_())
        page.assert_is_inert()
        assert {"table", "pre"} & set(page.tags)
