"""Models for the ablation benchmark beyond the feature benchmark's: some hard to scale, and small random ones."""

import numpy as np


def _format_dominance_rule(column_count: int) -> str:
    return " & ".join(f"c{index}>=(i,j)" for index in range(column_count)) + " -> s>=(i,j) hard\n"


SCALING_MODELS = {
    **{f"hard dominance, {count} columns": "fit s to pay\n" + _format_dominance_rule(count) for count in (3, 4, 6)},
    "hard dominance, absolute loss": "fit s to pay loss absolute\n" + _format_dominance_rule(2),
    "margins, 1% labelled": "fit s to sparse_pay\nbound s at least 20000\n"
    "grade>(i,j) -> s>(i,j) margin 1000 hard\nc0>(i,j) -> s>(i,j) margin 500\n",
    "pay review": "fit s to pay\nbound s at least pay\nbound sum(s) at most 1e15\n"
    "department=(i,j) & grade>(i,j) -> s>(i,j) margin 500 hard\n"
    "department=(i,j) & grade=(i,j) & years>(i,j) -> s>(i,j) slope 400 balanced\n",
    "two hard rules and a floor": "fit s to pay\nbound s at least pay\n"
    "grade>(i,j) -> s>(i,j) margin 500 hard\ndepartment=(i,j) & grade=(i,j) & years>(i,j) -> s>=(i,j) hard\n",
    "two hard rules, absolute loss": "fit s to half_pay loss absolute\n"
    "grade>(i,j) -> s>=(i,j) hard\ndepartment=(i,j) & years>(i,j) -> s>=(i,j) hard\n",
    "hard ties": "fit s to pay\ndepartment=(i,j) & years>=(i,j) -> s>=(i,j) hard\n",
    "soft rules, 1% labelled": "fit s to sparse_pay\ngrade>(i,j) & c0>(i,j) -> s>(i,j) weight 3\n",
    "nested hard rules": "fit s to half_pay\ngrade>(i,j) -> s>(i,j) margin 500 hard\n"
    "grade=(i,j) & years>(i,j) -> s>(i,j) slope 50 hard\nc0>(i,j) -> s>(i,j)\n",
    "squared rule, two columns": "fit s to pay\nc0>(i,j) & c1>(i,j) -> s>(i,j) squared\ngrade>(i,j) -> s>(i,j)\n",
    "two classes": 'fit s to pay_band as class\nc0>(i,j) & grade>(i,j) -> s["high"]>(i,j)\n',
}


def generate_pay_table(row_count: int, seed: int = 0) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(row_count, 6)).T
    department, grade, years = (rng.integers(*limits, row_count) for limits in ((0, 20), (1, 9), (0, 35)))
    log_pay = 0.12 * scores[:3].sum(axis=0) + 0.06 * grade + 0.006 * years + 0.18 * rng.normal(size=row_count)
    pay = np.round(40_000 * np.exp(log_pay))
    return {
        **{f"c{index}": column for index, column in enumerate(scores)},
        "department": department,
        "grade": grade,
        "years": years,
        "pay": pay,
        "pay_band": np.where(pay > 60_000, "high", "low"),
        "sparse_pay": np.where(rng.random(row_count) < 0.01, pay, np.nan),
        "half_pay": np.where(np.arange(row_count) % 2, pay, np.nan),
    }


def generate_hard_model(seed: int) -> tuple[str, dict[str, np.ndarray]]:
    """Return a small feasible model with absolute loss and hard rules or a total, and its table."""
    rng = np.random.default_rng([1, seed])
    table = generate_pay_table(int(rng.integers(30, 200)), seed)
    hard_rules = [
        _format_dominance_rule(2),
        "grade>(i,j) -> s>(i,j) margin 500 hard\n",
        "near(i,j) & c2>(i,j) -> s>=(i,j) hard\n",
    ]
    total = f"bound sum(s) at most {rng.uniform(0.7, 0.95) * table['pay'].sum():.0f}\n"
    constraints = [str(rng.choice(hard_rules)), total]
    statements = [
        f"fit s to {rng.choice(['pay', 'half_pay'])} loss absolute\nedges near = nearest 4 by c0, c1\n",
        *(constraints if rng.random() < 0.5 else [str(rng.choice(constraints))]),
    ]
    if rng.random() < 0.6:
        statements.append(f"smooth s over near weight {10 ** rng.uniform(-2, 2):.3f}\n")
    if rng.random() < 0.6:
        statements.append(f"years>(i,j) -> s>(i,j) margin 200 weight {10 ** rng.uniform(-2, 2):.3f}\n")
    return "".join(statements), table
