"""Generated and mutated models: only a PohError escapes, and what passes is fit for the later stages.

POH_FUZZ sets how many models each test tries.
"""

import math
import os
import random
import re
from pathlib import Path

import lark

from pohlang.check import find_columns_read, walk
from pohlang.check import typed_ast as c
from pohlang.errors import PohError
from pohlang.syntax.lalr import load_parse_tables, read_grammar
from tests.check.support import FILES, FIT, LINKS, VOTES, check_text
from tests.syntax.snapshots import read_cases

ITERATION_COUNT = int(os.environ.get("POH_FUZZ", "1000"))
BASE = f"""{FIT}{LINKS}{VOTES}table bills = "bills.csv" id bill
param beta = 2 tune 1, 2
param word = salary
let ratio = log(salary) / age
order grade: "low" < "high"
edges near = nearest 5 by f_*, latent(votes) per city
factor votes by lfl rank 3 ordinal side bills.topic
fit side to party as class
predict side = linear(ratio) + free
smooth score over near kernel
near(i,j) & grade>(i,j) | hired(j) > "2020-01-01" -> score>(i,j) margin beta
bound sum(score - salary) at most 100 where city = "Paris"
evaluate score by tau folds 3 per city
"""
WORDS = {
    "NAME": (
        "score score side near links votes bills i j i j beta word ratio age salary city grade hired bonus row new "
        "log text latent sum linear gcn class lfl mae paper bills.pages votes.term `Median` `f_*` `.` weight"
    ),
    "NUMBER": "0 1 2 0.5 1e308 1e999 1_0",
    "STRING": '"low" "Paris" "2020-01-01" "" "staff.csv" "links.csv" "votes.csv" ";"',
    "PATTERN": "* f_* votes.* z* .*",
}
NOISE = [
    *load_parse_tables().literal_kinds,
    *" ".join(WORDS.values()).split(),
    *"\"'`#\n\t\0\\é→–\u2028\ud800",
    "\n ",
    "9" * 400,
]


def try_check(text, params=None):
    try:
        model = check_text(text, params)
    except PohError as error:
        for leaf_error in error.faults:
            assert leaf_error.span or params, text
            assert not re.search(
                r"\b(STRAY|LPAR|RPAR|__ANON\w*|PATTERN|STRING|None|nan)\b|\$END", leaf_error.message
            ), text
        assert str(error)
        return False
    groups = (model.tables, model.pairs, model.lets, model.edges, model.targets, model.factors)
    statements = [*(node for group in groups for node in group.values()), *model.orders, *model.evaluations]
    for node in (node for statement in statements for node in walk(statement)):
        hash(node)
        assert all(math.isfinite(value) for value in vars(node).values() if isinstance(value, float)), text
    headers = {name for schema in FILES.values() for name in schema.names} | {"row"}
    assert {ref.name for ref in find_columns_read(statements, model)} <= headers, text
    for rule in (rule for target in model.targets.values() for rule in target.rules):
        tests = [node for node in walk(rule) if isinstance(node, c.RowComparison)]
        assert not any(isinstance(test.left, c.Constant) for test in tests), text
    return True


def test_generated_models():
    rng = random.Random(0)
    spelling = {kind: text for text, kind in load_parse_tables().literal_kinds.items()}
    expansions = {}
    for rule in lark.Lark(read_grammar(), parser="lalr").rules:
        expansions.setdefault(rule.origin.name, []).append([symbol.name for symbol in rule.expansion])

    def generate_symbol(symbol, depth):
        if symbol not in expansions:
            return spelling.get(symbol) or rng.choice(WORDS[symbol].split())
        choices = expansions[symbol]
        expansion = (
            min(choices, key=lambda parts: (symbol in parts, len(parts)))
            if rng.random() < depth / 6
            else rng.choice(choices)
        )
        return " ".join(generate_symbol(part, depth + 1) for part in expansion)

    passed = [try_check(BASE + generate_symbol("start", 0)) for _ in range(ITERATION_COUNT)]
    assert 0 < sum(passed) < ITERATION_COUNT


def test_mutated_models():
    rng = random.Random(1)
    invalid_count = [model for _, model in read_cases(Path(__file__).with_name("messages.txt"))]
    passed = []
    for _ in range(ITERATION_COUNT):
        tokens = re.findall(r'"[^"]*"|[\w.*]+|\s|.', rng.choice([BASE, rng.choice(invalid_count)]))
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(tokens))
            if rng.random() < 0.6:  # one word for another keeps the syntax, and so reaches the checker
                index = rng.choice([k for k, token in enumerate(tokens) if token.isidentifier()] or [index])
                tokens[index] = rng.choice(WORDS["NAME"].split())
            else:
                tokens[index : index + 1] = rng.choice([[""], [rng.choice(NOISE)], [tokens[index], rng.choice(NOISE)]])
        params = {rng.choice(["beta", "word"]): rng.choice(NOISE)} if rng.random() < 0.1 else None
        passed.append(try_check("".join(tokens), params))
    assert 0 < sum(passed) < ITERATION_COUNT
