"""Seeded random tables and models, with ties, empty cells and every form of statement."""

import datetime
import random
from dataclasses import replace

from tests.reference.description import (
    And,
    Compare,
    Family,
    Fit,
    GraphAtom,
    Linear,
    Model,
    Not,
    Or,
    Pairs,
    RowBound,
    RowCondition,
    Rule,
    Smooth,
    SumBound,
    Target,
)

GRADES = ("poor", "fair", "good", "best")
CITIES = ("Lyon", "Oslo", "Pune")
ORDERED = ("a", "b", "x", "day", "grade")
WEIGHTS = (0.01, 0.1, 0.1, 0.5, 1, 1, 1, 2, 10, 100)

# The statements that a model emphasizes. Seeds cycle through the styles, so a few seeds cover them all.
STYLES = ("soft", "hard", "smooth", "bounds", "linear", "soft", "classes", "mixed")


def generate_model(seed, max_row_count=18):
    return ModelGenerator(seed, max_row_count).draw_model()


class ModelGenerator(random.Random):
    def __init__(self, seed, max_row_count):
        super().__init__(seed)
        self.style = STYLES[seed % len(STYLES)]
        self.row_count = self.randint(max_row_count // 4 + 1, max_row_count)
        self.unit = self.choice((1, 1, 0.01, 1000))
        self.pairs, self.edges, self.rules = {}, {}, 0
        self.table = self.draw_table()

    def draw_bool(self, probability):
        return self.random() < probability

    def draw_subset(self, items, max_count):
        return tuple(self.sample(items, self.randint(1, max_count)))

    def draw_amount(self, low, high):
        """Return a number between `low` and `high`, in the labels' unit."""
        return round(round(self.uniform(low, high), 2) * self.unit, 6)

    # Data

    def draw_column(self, draw_cell, empty=(0, 0, 0.2)):
        empty_fraction = self.choice(empty)
        filled_rows = self.sample(range(self.row_count), 2)
        return [
            None if row not in filled_rows and self.draw_bool(empty_fraction) else draw_cell()
            for row in range(self.row_count)
        ]

    def draw_table(self):
        levels = self.choice((2, 5, 100))
        tied_labels = [self.draw_amount(2, 8) for _ in range(self.choice((1, 3, 100, 100, 100, 100)))]
        kinds = self.draw_column(lambda: self.choice("pqr"), empty=(0, 0.4))
        tags = self.draw_column(self.draw_tags, empty=(0, 0.4))
        kinds[:2], tags[:2] = ["p", "q"], ["t|u", "v"]
        return {
            "id": [f"r{row}" for row in range(self.row_count)],
            "a": self.draw_column(lambda: self.randrange(levels)),
            "b": self.draw_column(lambda: self.randrange(-4, 5) / 2),
            "x": self.draw_column(lambda: round(self.gauss(0, 1), 3)),
            "day": self.draw_column(lambda: datetime.date(2024, 2, 25) + datetime.timedelta(self.randrange(8))),
            "grade": self.draw_column(lambda: self.choice(GRADES)),
            "city": self.draw_column(lambda: self.choice(CITIES)),
            "team": self.draw_column(lambda: self.randrange(2)),
            "y": self.draw_column(lambda: self.choice(tied_labels), empty=(0, 0.2, 0.6)),
            "z": self.draw_column(lambda: self.draw_amount(1, 9), empty=(0, 0.5)),
            "base": self.draw_column(lambda: self.draw_amount(3, 7), empty=(0,)),
            "floor": self.draw_column(lambda: self.draw_amount(1, 5.5), empty=(0, 0.5)),
            "ceiling": self.draw_column(lambda: self.draw_amount(5, 9), empty=(0, 0.5)),
            "kind": kinds,
            "marks": tags,
        }

    def draw_tags(self):
        return "|".join(self.choice(("", "", "", "?")) + tag for tag in "tuv" if self.draw_bool(0.5)) or "-"

    def draw_pairs(self):
        """Add a `pairs` between rows, and return its name."""
        name, ids, undirected = f"links{len(self.pairs)}", self.table["id"], self.draw_bool(0.4)
        entries = [(self.choice(ids), self.choice(ids), self.choice((0, 0.5, 1, 3))) for _ in range(2 * self.row_count)]
        entries = entries[: self.randint(2, len(entries))]
        if undirected:  # each pair once, and some of them mirrored
            entries = list({frozenset(entry[:2]): entry for entry in entries}.values())
            entries += [(other, one, amount) for one, other, amount in entries if one != other and self.draw_bool(0.3)]
        self.pairs[name] = Pairs(name, tuple(entries), self.draw_bool(0.5), undirected)
        return name

    def draw_family(self, kinds):
        kind = self.choice(kinds)
        if kind == "same":
            return Family(kind, self.draw_subset(("city", "team", "grade"), 2))
        if kind == "members":
            item_ids = ("k1", "k2", "k3", "k4")
            entries = tuple((self.choice(self.table["id"]), self.choice(item_ids), 1) for _ in range(self.row_count))
            self.pairs.setdefault("joined", Pairs("joined", entries, item_ids=item_ids))
            return Family(kind, ("joined",))
        family = Family(kind, self.draw_subset((*ORDERED, "city"), 3), raw=self.draw_bool(0.3))
        if kind == "all":
            return family
        family = replace(family, per=self.choice(("", "", "city", "team")))
        if kind == "within":
            return replace(family, size=self.choice((0.5, 1, 2)))
        return replace(family, size=self.choice((2, 3, 3, 5, 30)), pairwise=self.draw_bool(0.25))

    def draw_edges(self, kernel=False):
        """Add an `edges`, and return its name."""
        name, kinds = f"near{len(self.edges)}", ("nearest", "nearest", "within", "all")
        if kernel:
            self.edges[name] = (self.draw_family(kinds),)
        else:
            self.edges[name] = tuple(
                self.draw_family((*kinds, "same", "members")) for _ in range(1 + self.draw_bool(0.25))
            )
        return name

    # Rules

    def draw_row_condition(self, side=""):
        column = self.choice((*ORDERED, "city"))
        value = self.choice([cell for cell in self.table[column] if cell is not None])
        return RowCondition(
            column, self.choice(("=", "!=") if column == "city" else ("=", "!=", "<", "<=", ">", ">=")), value, side
        )

    def draw_inequality(self, columns=ORDERED):
        column, sign = self.choice(columns), self.choice((">", ">", "<", ">=", "<="))
        by = self.choice((0.5, 1, 2)) if sign in "<>" and column != "grade" and self.draw_bool(0.25) else 0
        return Compare(column, sign, by, flipped=self.draw_bool(0.1))

    def draw_unordered_atom(self):
        return self.choice((
            lambda: Compare(self.choice(("city", "team")), "="),
            lambda: Compare(self.choice(("city", "team", "a", "day")), self.choice(("=", "!="))),
            lambda: GraphAtom(self.draw_edges()),
            lambda: GraphAtom(self.draw_edges(), flipped=self.draw_bool(0.3)),
            lambda: GraphAtom(self.draw_pairs(), flipped=self.draw_bool(0.3)),
            lambda: self.draw_row_condition(self.choice("ij")),
        ))()  # fmt: skip

    def draw_logic(self, draw_atom, depth):
        if depth == 0 or self.draw_bool(0.4):
            return draw_atom()
        parts = self.draw_logic(draw_atom, depth - 1), self.draw_logic(draw_atom, depth - 1)
        return self.choice((And(parts), Or(parts), Or(parts), Not(parts[0]), Not(And(parts))))

    def draw_rule(self, hard, typical_margin, label=""):
        """Return a rule. `typical_margin` is on the target's scale."""
        self.rules += 1
        head, option = self.choice((">", ">", "<", ">=", "<=", "=")), self.choice(("", "", "margin", "slope"))
        margin = round(typical_margin * self.choice((0.1, 0.5, 1)), 6)
        parts = [self.draw_unordered_atom() for _ in range(self.choice((0, 1, 1, 2)))]
        if option == "slope" and head != "=":
            parts.append(self.draw_inequality(("a", "b", "x", "day")))
        else:
            option = option and "margin"
            parts += [self.draw_inequality() for _ in range(self.choice((0, 1, 1, 1, 2, 3)))]
            if not parts or self.draw_bool(0.25):
                parts.append(
                    self.draw_logic(lambda: self.choice((self.draw_inequality, self.draw_unordered_atom))(), 2)
                )
        if hard and not option and head in "<>":
            head += "="
        balanced = not hard and self.draw_bool(0.2)
        parts += [Compare(self.choice(("city", "team")), "=")] * balanced
        self.shuffle(parts)
        rule = Rule(f"r{self.rules}", And(tuple(parts)), head, self.choice(WEIGHTS), hard=hard, label=label)
        return replace(
            rule, squared=not hard and self.draw_bool(0.25), balanced=balanced, **({option: margin} if option else {})
        )

    # Targets

    def draw_bound(self, kind):
        where = self.draw_logic(self.draw_row_condition, 1) if self.draw_bool(0.4) else None
        if self.draw_bool(0.5):
            low, high = self.choice(("floor", self.draw_amount(3, 5))), self.choice(("ceiling", self.draw_amount(5, 7)))
            return RowBound(*self.choice(((low, None), (None, high), (low, high))), where)
        per, minus = self.choice(("", "city", "team")), self.choice(("", "", "base", "z"))
        limit = (
            self.draw_amount(-4, 4)
            if minus
            else self.draw_amount(*(self.row_count * fraction for fraction in ((1, 3) if per else (3, 6))))
        )
        return SumBound("most" if kind == "log" else self.choice(("most", "least")), limit, minus, per, where)

    def draw_smooth(self):
        kernel = self.draw_bool(0.35)
        views = 1 + self.draw_bool(0.2) * self.randint(1, 2)
        graphs = [
            self.draw_pairs() if not kernel and self.draw_bool(0.3) else self.draw_edges(kernel) for _ in range(views)
        ]
        return Smooth(tuple(graphs), self.choice(WEIGHTS), kernel, self.draw_bool(0.3))

    def draw_linear(self):
        return Linear(self.draw_subset((*ORDERED, "city"), 3), self.choice((0.01, 0.1, 1)), free=self.draw_bool(0.5))

    def draw_statement_count(self, style, max_count=2):
        """Return a count for the statements that `style` emphasizes, which is mostly 0 in other styles."""
        return (
            self.randint(1, max_count) if self.style == style else self.draw_bool(0.5 if self.style == "mixed" else 0.1)
        )

    def draw_numeric_target(self, name):
        kind = "log" if self.draw_bool(0.15) else "number"
        typical_margin = 0.2 if kind == "log" else self.unit
        linear = self.draw_linear() if self.draw_statement_count("linear") else None
        allows_constraints = not linear or linear.free
        rules = [
            self.draw_rule(False, typical_margin)
            for _ in range(self.draw_statement_count("soft") + self.draw_bool(0.5))
        ]
        rules += [
            self.draw_rule(True, typical_margin / 2)
            for _ in range(allows_constraints * self.draw_statement_count("hard"))
        ]
        sources = self.choice((["y"], ["y"], ["y"], ["y", "z"], ["y", self.draw_amount(3, 7)]))
        if any(rule.margin or rule.slope for rule in rules if rule.head != "=") and self.draw_bool(0.15):
            sources = [self.draw_amount(3, 7)]
        fits = [Fit(to, self.choice(WEIGHTS), "absolute" if self.draw_bool(0.12) else "squared") for to in sources]
        smooths = [self.draw_smooth() for _ in range(self.draw_statement_count("smooth") or self.draw_bool(0.3))]
        bounds = [self.draw_bound(kind) for _ in range(allows_constraints * self.draw_statement_count("bounds", 3))]
        return Target(name, kind, tuple(fits), linear, tuple(smooths), tuple(rules), tuple(bounds))

    def draw_class_target(self, name):
        kind, column, labels = self.choice((("class", "kind", "pq"), ("tags", "marks", "tuv")))
        linear = self.draw_linear() if self.draw_bool(0.5) else None
        fit = Fit(column, self.choice(WEIGHTS), "logistic" if linear and self.draw_bool(0.6) else "squared")
        rules = [
            self.draw_rule(not linear and self.draw_bool(0.2), 0.2, self.choice(labels))
            for _ in range(self.randint(0, 2))
        ]
        return Target(
            name, kind, (fit,), linear, tuple(self.draw_smooth() for _ in range(self.draw_bool(0.6))), tuple(rules)
        )

    def draw_model(self):
        targets = [(self.draw_class_target if self.style == "classes" else self.draw_numeric_target)("score")]
        if self.draw_bool(0.08):
            targets.append(self.draw_numeric_target("other_score"))
        return Model(self.table, tuple(targets), {"grade": GRADES}, self.pairs, self.edges, paper=self.draw_bool(0.2))
