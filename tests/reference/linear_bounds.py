"""Bounds that are linear in the targets: their text, their sides computed row by row, and seeded random models."""

from dataclasses import dataclass, replace

import cvxpy as cp

from tests.reference import matrices
from tests.reference.description import Model, RowCondition, join_words
from tests.reference.generate import GRADES, ModelGenerator
from tests.reference.objective import ReferenceProblem, minimize_cost

STYLES = ("bounds", "hard", "soft", "mixed", "smooth", "linear")


@dataclass(frozen=True)
class Product:
    """`factor` times the columns and targets in `names`; with `function`, its sum or mean over the rows of `where`."""

    factor: float
    names: tuple = ()
    function: str = ""
    where: object = None

    def __str__(self):
        product = " * ".join((str(self.factor), *self.names))
        return (
            f"{self.function}({join_words(product, self.where and f'where {self.where}')})"
            if self.function
            else product
        )

    def evaluate(self, model, values, rows):
        """Return the value on `rows`, or None for a mean over no rows. Without `function`, only the first is read."""
        selected_rows = set(matrices.select_rows(model, self.where))
        products = []
        for row in [row for row in rows if row in selected_rows] if self.function else rows[:1]:
            products.append(self.factor)
            for name in self.names:
                products[-1] = products[-1] * (values[name] if name in values else model.table[name])[row]
        if self.function == "mean":
            return sum(products) / len(products) if products else None
        return sum(products)


@dataclass(frozen=True)
class LinearBound:
    left: tuple  # of `Product`, to be added
    side: str  # least, most or equal
    right: tuple
    per: str = ""
    where: object = None

    def __str__(self):
        left, right = (" + ".join(map(str, products)) for products in (self.left, self.right))
        limit = f"between {right} and {right}" if self.side == "equal" else f"at {self.side} {right}"
        return join_words("bound", left, limit, self.per and f"per {self.per}", self.where and f"where {self.where}")

    @property
    def is_total(self):
        return bool(self.left[0].function)

    def iter_sides(self, model, values):
        """Yield (left, right) for each row or group. `values` holds numbers or cvxpy expressions, by target."""
        rows = matrices.select_rows(model, self.where)
        groups = matrices.group_rows(model, [self.per]) if self.is_total else [[row] for row in rows]
        for group in filter(None, ([row for row in group if row in rows] for group in groups)):
            left, right = ([part.evaluate(model, values, group) for part in side] for side in (self.left, self.right))
            if all(part is not None for part in left + right):
                yield sum(left), sum(right)

    def iter_violations(self, model, values):
        for left, right in self.iter_sides(model, values):
            yield from {"most": [left - right], "least": [right - left]}.get(self.side, [left - right, right - left])


@dataclass(frozen=True)
class LinkedModel(Model):
    linear_bounds: tuple = ()
    unit: float = 1  # of the labels

    def __str__(self):
        return super().__str__() + "".join(f"{bound}\n" for bound in self.linear_bounds)


def solve_reference(model, problems):
    """Return the optimal sum of the objectives of `problems` under the model's linear bounds, or None if infeasible."""
    values = {problem.target.name: problem.scores[0].f for problem in problems}
    violations = [violation for problem in problems for violation in problem.violations]
    for bound in model.linear_bounds:
        violations += [cp.Constant(0) + excess / model.unit for excess in bound.iter_violations(model, values)]
    max_violation = cp.Variable(nonneg=True)
    if minimize_cost(max_violation, [violation <= max_violation for violation in violations]) > 1e-6:
        return None
    return minimize_cost(sum(problem.cost for problem in problems), [violation <= 0 for violation in violations])


def build_reference_problems(model):
    return [ReferenceProblem(model, target) for target in model.targets]


def generate_linked_model(seed, max_row_count=14):
    generator = LinkedModelGenerator(seed, max_row_count)
    generator.style = STYLES[seed % len(STYLES)]
    return generator.draw_model()


class LinkedModelGenerator(ModelGenerator):
    def draw_table(self):
        """The columns that the linear bounds read have no empty cells."""
        columns = {
            "volume": lambda: self.choice((0.5, 1, 1, 2, 7)),
            "importance": lambda: self.choice((0.1, 1, 1, 3, 20)),
            "signed": lambda: self.choice((-2, -1, 0.5, 1, 3)),
            "flag": lambda: self.randrange(2),
            "region": lambda: self.choice("NSW"),
        }
        table = super().draw_table() | {name: self.draw_column(draw, empty=(0,)) for name, draw in columns.items()}
        table["flag"][:2], table["region"][:2] = [0, 1], ["N", "N"]
        return table

    def draw_weighted_target(self, name):
        while (target := self.draw_numeric_target(name)).kind == "log":
            pass
        fits = [replace(fit, row_weight="importance") if self.draw_bool(0.4) else fit for fit in target.fits]
        return replace(target, fits=tuple(fits), linear=target.linear and replace(target.linear, free=True))

    def draw_linear_bound(self, names):
        first, second = self.choice(names), self.choice(names)
        if len(names) > 1 and self.draw_bool(0.7):
            first, second = self.sample(names, 2)
        function, weights = self.choice(("sum", "mean")), self.choice(((), ("volume",), ("signed",)))
        flagged, unflagged = (RowCondition("flag", "=", value) for value in (1, 0))
        constant = Product(self.draw_amount(-1, 1))
        row_forms = [
            ((Product(1, (first, *weights)),), (Product(1, ("base", *weights)), constant)),
            ((Product(1, (first,)),), (Product(0.9, (second if first != second else "base",)), constant)),
            (tuple(Product(1, (name, *weights)) for name in names), (Product(len(names), ("base", *weights)),)),
        ]
        total_forms = [
            ((Product(1, (first, *weights), function),), (Product(1, ("base", *weights), function), constant)),
            ((Product(1, (first,), "mean", flagged),), (Product(1, (second,), "mean", unflagged),)),
            (tuple(Product(1, (name,), function) for name in names), (Product(len(names), ("base",), function),)),
        ]
        side = self.choice(("least", "least", "most", "most", "equal"))
        if self.draw_bool(0.45):
            left, right = self.choice(row_forms)
            return LinearBound(left, side, right, where=self.choice((None, flagged)))
        left, right = self.choice(total_forms)
        return LinearBound(left, side, right, per=self.choice(("", "region")))

    def draw_model(self):
        names = ("score", "other_score", "third_score")[: self.choice((1, 1, 2, 2, 2, 3))]
        targets = tuple(map(self.draw_weighted_target, names))
        bounds = tuple(self.draw_linear_bound(names) for _ in range(self.randint(1, 3)))
        return LinkedModel(self.table, targets, {"grade": GRADES}, self.pairs, self.edges, False, bounds, self.unit)
