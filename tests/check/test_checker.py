import pickle
import random

import numpy as np
import pytest

from pohlang.check import MAIN_TABLE, find_columns_read, walk
from pohlang.check import typed_ast as c
from pohlang.errors import LimitError, ModelError, UsageError
from tests.check.support import FILES, FIT, LINKS, TABLE, VOTES, FakeSchema, check_text

AGE, SALARY, CITY = c.ColumnRef("age"), c.ColumnRef("salary"), c.ColumnRef("city")


def check_rule_text(text):
    return check_text(FIT + text).targets["score"].rules[0]


def test_the_smallest_model():
    model = check_text(FIT + "city=(i,j) & salary>(i,j) -> score>(i,j)")
    body = c.And((c.PairComparison(CITY, "="), c.PairComparison(SALARY, ">")))
    fits, rules = (c.FitStatement(c.ColumnRef("last_year")),), (c.RuleStatement("rule1", body, c.RuleHead(">")),)
    assert model.tables == {MAIN_TABLE: c.TableStatement(MAIN_TABLE, "name")}
    assert model.targets == {"score": c.TargetDefinition("score", "number", fits, rules=rules)}
    assert pickle.loads(pickle.dumps(model)) == model


def test_statements_and_options_come_in_any_order():
    one = (
        FIT
        + "let b = a * 2\nlet a = age + 1\nedges e = nearest 3 by b raw per city\nsmooth score over e kernel weight 2"
    )
    other = (
        "smooth score over e weight 2 kernel\nedges e = nearest 3 per city raw by b\nlet a = age + 1\nlet b = a * 2\n"
    )
    assert check_text(one) == check_text(other + FIT)
    assert list(check_text(one).lets) == ["a", "b"]


def test_rules_are_named_by_position_across_targets():
    model = check_text(
        FIT + "fit b to age\nage>(i,j) -> b>(i,j)\nrule x: age>(i,j) -> score>(i,j)\nage<(i,j) -> b<(i,j)"
    )
    assert model.rule_names == ("rule1", "x", "rule3")
    assert [check_rule_text.name for check_rule_text in model.targets["b"].rules] == ["rule1", "rule3"]


def test_the_body_is_rewritten_for_the_heads_variables():
    written = check_rule_text(LINKS + "age>(i,j) by 2 & (links(i,j) & salary<=(j,i)) & !age(i) < 30 -> score<=(j,i)")
    young = c.Not(c.RowTest("j", c.RowComparison(AGE, "<", c.Constant(30.0))))
    assert written.body == c.And(
        (c.PairComparison(AGE, "<", 2), c.InPairs("links", True), c.PairComparison(SALARY, "<="), young)
    )
    assert written.head == c.RuleHead("<")
    assert check_rule_text("age(b) > age(a) -> score>(a,b)").body == c.PairComparison(AGE, "<")
    assert check_rule_text("age(b) > salary(b) -> score>(a,b)").body == c.RowTest(
        "j", c.RowComparison(AGE, ">", SALARY)
    )


def test_and_binds_tighter_than_or():
    a, b, d = (c.PairComparison(ref, "=") for ref in (AGE, SALARY, CITY))
    assert check_rule_text("age=(i,j) | !salary=(i,j) & city=(i,j) -> score=(i,j)").body == c.Or(
        (a, c.And((c.Not(b), d)))
    )


def test_heads():
    sloped = check_rule_text("city=(i,j) & age>(i,j) & !age>(i,j) by 9 -> score=(i,j) slope 2 squared balanced").head
    assert sloped == c.RuleHead("=", slope=2, slope_column=AGE, squared=True, balanced=True)
    assert check_rule_text("age>(i,j) -> score>(i,j) hard margin 2_000").head == c.RuleHead(">", margin=2000, hard=True)
    assert check_rule_text("age>(i,j) -> score>=(i,j) hard balanced").head == c.RuleHead(">", hard=True)


def test_conditions():
    def condition(text):
        return (
            check_text(f'{FIT}order grade: "low" < "high"\nbound score at most 1 where {text}')
            .targets["score"]
            .bounds[0]
            .where
        )

    assert condition('hired >= "1970-02-01"') == c.RowComparison(c.ColumnRef("hired"), ">=", c.Constant(31.0))
    assert condition('"low" < grade') == c.RowComparison(c.ColumnRef("grade"), ">", c.Constant("low"))
    assert condition("(age + 1) > (2 * 3)") == c.RowComparison(
        c.Operation("+", (AGE, c.Constant(1.0))), ">", c.Constant(6.0)
    )
    assert [condition(f'age = "{word}"').right.value for word in ("TRUE", "false")] == [1, 0]
    assert condition('city = "true"').right == c.Constant("true")
    assert condition('hired + 30 < "1970-01-03"').right == c.Constant(2.0)


def test_names_match_headers():
    model = check_text(TABLE + "fit s to `median PAY `\nedges e = same CITY, yrs.service, F_*, f_1")
    assert model.targets["s"].fits[0].to == c.ColumnRef("Median pay")
    assert [ref.name for ref in model.edges["e"].families[0].features] == ["city", "yrs.service", "f_1", "f_2"]


def test_an_exact_name_wins_and_a_dotted_header_is_matched_whole():
    frame = FakeSchema("frame", number="x,X,bills.pages")
    model = check_text(
        f'{VOTES}table bills = "bills.csv" id bill\nfactor votes by mf side X, bills.pages, bills.topic', frame=frame
    )
    assert model.factors["votes"].side == (c.ColumnRef("X"), c.ColumnRef("bills.pages"), c.ColumnRef("topic", "bills"))


def test_patterns_exclude_ids_and_a_predictors_labels():
    model = check_text(
        "fit s to y\nlet z = x * x\npredict s = linear(*)\nedges e = all by *", frame=FakeSchema("f", number="x,y")
    )
    assert [ref.name for ref in model.targets["s"].predictor.features] == ["x", "z"]
    assert [ref.name for ref in model.edges["e"].families[0].features] == ["x", "y", "z"]
    side = check_text(TABLE + VOTES + "factor votes by lfl side *a*e, votes.*").factors["votes"].side
    assert [ref.name for ref in side] == ["grade", "age", "vote", "term", "fold"]


def test_where_the_main_table_comes_from():
    assert check_text(VOTES + "factor votes by mf").tables == {}
    model = check_text("fit s to age\nrow>(i,j) -> s>(i,j)", frame=FILES["staff.csv"])
    assert model.tables == {MAIN_TABLE: c.TableStatement(MAIN_TABLE)}
    assert model.targets["s"].rules[0].body.column == c.ColumnRef("row")
    with pytest.raises(ModelError, match="no column `row`"):
        check_text(FIT + "row>(i,j) -> score>(i,j)")


def test_pairs():
    model = check_text(FIT + VOTES.strip() + ' where term > 1\npairs links = "links.csv" (Source, target) undirected')
    recent = c.RowComparison(c.ColumnRef("term", "votes"), ">", c.Constant(1.0))
    assert model.pairs["votes"] == c.PairsStatement("votes", "voter", "bill", "bills", "stars", where=recent)
    assert model.pairs["links"] == c.PairsStatement("links", "source", "target", unlisted_zero=True, undirected=True)


@pytest.mark.parametrize(
    ("predictor", "kind", "free", "loss"),
    [
        ("free", "free", True, "squared"),
        ("linear(age)", "linear", False, "logistic"),
        ("latent(links) + free", "linear", True, "logistic"),
        ("mlp(age) hidden 8", "mlp", False, "logistic"),
        ("gcn(age, latent(links)) over links", "gcn", False, "logistic"),
    ],
)
def test_a_class_targets_default_loss(predictor, kind, free, loss):
    target = check_text(f"{TABLE}{LINKS}factor links by smf\nfit t to party as class\npredict t = {predictor}").targets[
        "t"
    ]
    assert (target.predictor.kind, target.predictor.free, target.fits[0].loss) == (kind, free, loss)


def test_bounds():
    bounds = check_text(FIT + "bound score at least salary\nbound sum(score - salary) between 0 and 2e6 per city")
    assert bounds.targets["score"].bounds == (
        c.RowBound(low=SALARY),
        c.SumBound("least", c.Constant(0.0), SALARY, (CITY,)),
        c.SumBound("most", c.Constant(2e6), SALARY, (CITY,)),
    )


def test_evaluations_read_their_subjects_file():
    text = FIT + VOTES + "factor votes by mf\nevaluate votes by rmse folds fold\nevaluate score by tau, mae per city"
    assert check_text(text).evaluations == (
        c.EvaluateStatement("votes", ("rmse",), folds=c.ColumnRef("fold", "votes")),
        c.EvaluateStatement("score", ("tau", "mae"), folds=5, per=CITY),
    )


PARAMS = (
    TABLE
    + LINKS
    + """param beta = 2 tune 0.5, -1e-3
param twice = (beta * 2)
param method = mf tune mf, lfl
param label = age
param town = "Paris"
factor links by method rank twice
fit score to label weight (twice - 1)
city(i) = town & label>(i,j) -> score>(i,j)
"""
)


def test_params_are_folded():
    model = check_text(PARAMS)
    assert model.factors["links"] == c.FactorStatement("links", "mf", rank=4)
    assert model.targets["score"].fits == (c.FitStatement(AGE, 3.0),)
    assert model.tuning == {"beta": (0.5, -0.001), "method": ("mf", "lfl")}


@pytest.mark.parametrize("three", [3, "3", np.float32(3)])
def test_params_are_overridden(three):
    model = check_text(PARAMS, {"beta": three, "method": "lfl", "label": "Median pay", "town": "party"})
    assert model.factors["links"] == c.FactorStatement("links", "lfl", rank=6)
    town, ordered = model.targets["score"].rules[0].body.parts
    assert (town.test.right, ordered.column) == (c.Constant("party"), c.ColumnRef("Median pay"))


@pytest.mark.parametrize(
    ("params", "message"),
    [({"betta": 1}, "did you mean `beta`"), ({"beta": "0,5"}, "is a number"), ({"beta": "nan"}, "is a number")],
)
def test_invalid_overrides(params, message):
    with pytest.raises(UsageError, match=message):
        check_text(PARAMS, params)


def evaluate_expression(expression, age):
    if isinstance(expression, c.Operation):
        a, b = [evaluate_expression(operand, age) for operand in expression.operands] * (3 - len(expression.operands))
        return {"+": a + b, "-": a - b, "*": a * b, "/": a / (b or 1), "neg": -a}[expression.operator]
    return age if isinstance(expression, c.ColumnRef) else expression.value


@pytest.mark.parametrize("seed", range(20))
def test_arithmetic_means_what_it_does_in_python(seed):
    rng = random.Random(seed)
    text = "age"
    for _ in range(rng.choice([3, 10, 150])):
        text += rng.choice("+-*/" if seed % 2 else "+-") + rng.choice(["age", "-age", "1.5", "(age - 2 * 3)", "2"])
    folded = check_text(f"{FIT}let x = {text}").lets["x"].expression
    assert evaluate_expression(folded, 1.25) == pytest.approx(eval(text, {"age": 1.25}))


def test_depth_is_limited_through_lets():
    def chain(length):
        return FIT + "let x0 = age\n" + "".join(f"let x{k + 1} = x{k} + x{k}\n" for k in range(length))

    model = check_text(chain(45))
    assert find_columns_read(model.lets["x45"], model) == {AGE}  # by 2**45 paths
    with pytest.raises(LimitError):
        check_text(chain(3000))
    with pytest.raises(LimitError):
        check_text(FIT + "let x = age" + " - age" * 3000)


def test_columns_read_follows_names():
    model = check_text(
        FIT
        + VOTES.strip()
        + " where term > 1\nlet code = text(age)\nfactor votes by mf side party\n"
        + "edges near = nearest 3 by latent(votes) per code\nnear(i,j) & salary>(i,j) -> score>(i,j)"
    )
    target = model.targets["score"]
    read = {(ref.table, ref.name) for ref in find_columns_read(target.rules, model)}
    assert read == {("votes", name) for name in ("voter", "bill", "stars", "term")} | {
        (MAIN_TABLE, name) for name in ("age", "party", "salary")
    }
    assert find_columns_read(target, model) - find_columns_read(target.rules, model) == {c.ColumnRef("last_year")}
    kinds = [type(node) for node in walk(target.rules[0])]
    assert kinds == [c.RuleStatement, c.And, c.InEdges, c.PairComparison, c.ColumnRef, c.RuleHead]
