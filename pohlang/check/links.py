"""The targets that bounds link, and the bounds that couple rows."""

from pohlang.check import typed_ast as c
from pohlang.check.dependencies import walk


def find_linked_targets(name: str, model: c.CheckedModel) -> list[c.TargetDefinition]:
    """Return the target `name` and all those that bounds link it to, directly or not, in the model's order."""
    names, pending = {name}, [name]
    while pending:
        for bound in model.targets[pending.pop()].bounds:
            if isinstance(bound, c.LinearBound):
                pending += set(bound.targets) - names
                names.update(bound.targets)
    return [target for target in model.targets.values() if target.name in names]


def get_row_bounds(target: c.TargetDefinition) -> list[c.RowBound | c.LinearBound]:
    """Return the bounds of `target` that read one row at a time. Only these apply to new rows."""
    return [
        bound
        for bound in target.bounds
        if not (isinstance(bound, c.SumBound) or any(isinstance(node, c.Aggregate) for node in walk(bound)))
    ]
