import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lark
import pytest

from pohlang import syntax
from pohlang.syntax import lalr


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    lalr.load_parse_tables.cache_clear()
    return lalr.get_cache_path(lalr.read_grammar())


def parse_with_cold_cache(_=None):
    lalr.load_parse_tables.cache_clear()
    return syntax.parse("fit score to x weight 2").statements[0].get_option("weight").text


def test_a_later_run_needs_no_lark(cache):
    assert parse_with_cold_cache() == "2"
    code = "import sys; sys.modules['lark'] = None; from pohlang import syntax; syntax.parse('scaling paper')"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_trees_equal_larks():
    reference = lark.Lark(lalr.read_grammar() + '%ignore " "', parser="lalr")

    def convert_lark_tree(item):
        if isinstance(item, lark.Token):
            return item.strip('"')
        if item.data in ("comparison", "plus", "times"):
            return item.children[0]
        return item.data, [convert_lark_tree(child) for child in item.children]

    def convert_node(node):
        return node.text or (node.kind, [convert_node(child) for child in (*node.children, *node.options.values())])

    for text in (
        'table "t" id a where !(a + b * -c) / log(2) >= 3 | d = "x" & (e < 1 | f > 2)',
        "rule r: a=(i,j) & !(n(j,i) | b>(i,j) by (p * 2)) | c(i) != -1 -> s<=(i,j) weight 2 squared",
        "edges e = nearest 5 by a, f_*, latent(p) raw + same b, c + members of p",
        "bound sum(s - a) between a * 2 and (b) per c, d",
    ):
        assert convert_node(syntax.parse(text).statements[0]) == convert_lark_tree(reference.parse(text))


def test_no_rule_of_the_grammar_is_empty():
    """`shift_token` and the spans of nodes depend on it."""
    actions = (action for row in lalr.load_parse_tables().actions.values() for action in row.values())
    assert min(action[1] for action in actions if isinstance(action, tuple)) == 1


def test_a_damaged_cache_is_replaced(cache):
    parse_with_cold_cache()
    valid = cache.read_bytes()
    for damaged in (b"", valid[:500] + bytes([valid[500] ^ 1]) + valid[501:]):
        cache.write_bytes(damaged)
        assert parse_with_cold_cache() == "2"
        assert cache.read_bytes() != damaged


def test_parsing_works_without_a_writable_cache(cache):
    cache.parent.write_text("a file is in the folder's way")
    assert parse_with_cold_cache() == "2"


def test_concurrent_first_parses(cache):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(parse_with_cold_cache, range(3))) == ["2"] * 3
    assert list(cache.parent.iterdir()) == [cache]


def test_the_cache_is_never_in_the_working_directory(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert lalr.get_cache_path("").is_relative_to(Path.home())


def test_another_grammar_has_another_cache():
    assert lalr.get_cache_path("start: A") != lalr.get_cache_path("start: B")
