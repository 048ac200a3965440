"""A model as plain data. `str` of each part is its .poh text."""

import datetime
from dataclasses import dataclass, field


def join_words(*parts):
    return " ".join(str(part) for part in parts if part)


def format_literal(value):
    if isinstance(value, str | datetime.date):
        return f'"{value}"'
    return repr(value)


def join_names(names):
    return ", ".join(names)


# Conditions and rule bodies


@dataclass(frozen=True)
class RowCondition:
    """A test on one row: row `side` of a pair, or the only row of a condition."""

    column: str
    operator: str
    value: object
    side: str = ""

    def __str__(self):
        return join_words(self.column + (self.side and f"({self.side})"), self.operator, format_literal(self.value))


@dataclass(frozen=True)
class Compare:
    column: str
    operator: str
    by: float = 0
    flipped: bool = False

    def __str__(self):
        return join_words(
            f"{self.column}{self.operator}({'j,i' if self.flipped else 'i,j'})", self.by and f"by {self.by}"
        )


@dataclass(frozen=True)
class GraphAtom:
    """The atom of an `edges` or a `pairs`."""

    graph: str
    flipped: bool = False

    def __str__(self):
        return f"{self.graph}({'j,i' if self.flipped else 'i,j'})"


@dataclass(frozen=True)
class And:
    parts: tuple

    def __str__(self):
        return " & ".join(map(str, self.parts))


@dataclass(frozen=True)
class Or:
    parts: tuple

    def __str__(self):
        return f"({' | '.join(map(str, self.parts))})"


@dataclass(frozen=True)
class Not:
    part: object

    def __str__(self):
        return f"!({self.part})"


def get_conjuncts(body):
    return [conjunct for part in body.parts for conjunct in get_conjuncts(part)] if isinstance(body, And) else [body]


# Graphs


@dataclass(frozen=True)
class Pairs:
    """`entries` holds (row id, other id, value). The other ids are rows too, unless `item_ids` lists them."""

    name: str
    entries: tuple
    has_values: bool = False
    undirected: bool = False
    item_ids: tuple = ()

    def __str__(self):
        return join_words(
            f'pairs {self.name} = "{self.name}.csv" (one, other{" of things" if self.item_ids else ""})',
            self.has_values and "value amount",
            self.undirected and "undirected",
        )

    def to_frame(self):
        return dict(zip(("one", "other", "amount"), map(list, zip(*self.entries, strict=True)), strict=True))


@dataclass(frozen=True)
class Family:
    kind: str  # same, nearest, within, all or members
    columns: tuple  # for `members`, the name of the pairs
    size: float = 0
    raw: bool = False
    per: str = ""
    pairwise: bool = False

    def __str__(self):
        prefix = {"same": "same", "members": "members of", "all": "all by"}.get(
            self.kind, f"{self.kind} {self.size} by"
        )
        options = self.raw and "raw", self.per and f"per {self.per}", self.pairwise and "pairwise"
        return join_words(prefix, join_names(self.columns), *options)


# Targets


@dataclass(frozen=True)
class Fit:
    to: str | float
    weight: float = 1
    loss: str = "squared"
    row_weight: str = ""  # a column of positive numbers


@dataclass(frozen=True)
class Linear:
    columns: tuple
    penalty: float
    free: bool = False

    def __str__(self):
        return join_words(f"linear({join_names(self.columns)})", self.free and "+ free", f"penalty {self.penalty}")


@dataclass(frozen=True)
class Smooth:
    graphs: tuple
    weight: float = 1
    kernel: bool = False
    normalized: bool = False

    def to_text(self, target):
        options = f"weight {self.weight}", self.kernel and "kernel", self.normalized and "normalized"
        return join_words("smooth", target, "over", join_names(self.graphs), *options)


@dataclass(frozen=True)
class Rule:
    name: str
    body: object
    head: str
    weight: float = 1
    margin: float = 0
    slope: float = 0
    hard: bool = False
    squared: bool = False
    balanced: bool = False
    label: str = ""

    def to_text(self, target):
        return join_words(
            f"rule {self.name}: {self.body} ->",
            target + (self.label and f'["{self.label}"]') + f"{self.head}(i,j)",
            "hard" if self.hard else f"weight {self.weight}",
            self.margin and f"margin {self.margin}",
            self.slope and f"slope {self.slope}",
            self.squared and "squared",
            self.balanced and "balanced",
        )


@dataclass(frozen=True)
class RowBound:
    """A limit is a number or the name of a column."""

    low: str | float | None = None
    high: str | float | None = None
    where: object = None

    def to_text(self, target):
        if self.low is None or self.high is None:
            limits = f"at most {self.high}" if self.low is None else f"at least {self.low}"
        else:
            limits = f"between {self.low} and {self.high}"
        return join_words("bound", target, limits, self.where and f"where {self.where}")


@dataclass(frozen=True)
class SumBound:
    side: str  # most or least
    limit: float
    minus: str = ""
    per: str = ""
    where: object = None

    def to_text(self, target):
        prefix = f"bound sum({join_words(target, self.minus and f'- {self.minus}')}) at {self.side} {self.limit}"
        return join_words(prefix, self.per and f"per {self.per}", self.where and f"where {self.where}", "skip empty")


@dataclass(frozen=True)
class Target:
    name: str
    kind: str  # number, log, class or tags
    fits: tuple
    linear: Linear | None = None
    smooths: tuple = ()
    rules: tuple = ()
    bounds: tuple = ()

    def iter_lines(self):
        for fit in self.fits:
            kind = self.kind != "number" and f"as {self.kind}"
            weight = f"({fit.weight} * {fit.row_weight})" if fit.row_weight else fit.weight
            yield join_words(f"fit {self.name} to {fit.to} weight {weight}", kind, f"loss {fit.loss}")
        if self.linear:
            yield f"predict {self.name} = {self.linear}"
        yield from (statement.to_text(self.name) for statement in (*self.smooths, *self.rules, *self.bounds))


@dataclass(frozen=True)
class Model:
    """A model with its data. `table` maps each column to its cells, None where empty; `id` names the rows."""

    table: dict
    targets: tuple
    orders: dict = field(default_factory=dict)
    pairs: dict = field(default_factory=dict)
    edges: dict = field(default_factory=dict)  # name: families
    paper: bool = False

    @property
    def row_count(self):
        return len(self.table["id"])

    def build_frames(self):
        """Return the tables other than the main one, by name."""
        item_ids = [item_id for pairs in self.pairs.values() for item_id in pairs.item_ids]
        frames = {name: pairs.to_frame() for name, pairs in self.pairs.items()}
        return frames | {"things": {"id": item_ids}} if item_ids else frames

    def __str__(self):
        lines = ['table "rows.csv" id id']
        lines += ['table things = "things.csv" id id'] * ("things" in self.build_frames())
        lines += [f"order {name}: {' < '.join(map(format_literal, values))}" for name, values in self.orders.items()]
        lines += map(str, self.pairs.values())
        lines += [f"edges {name} = {' + '.join(map(str, families))}" for name, families in self.edges.items()]
        lines += ["scaling paper"] * self.paper
        return "\n".join([*lines, *(line for target in self.targets for line in target.iter_lines()), ""])
