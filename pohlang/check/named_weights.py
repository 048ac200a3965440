"""Checks `weight auto`, and reads and replaces the weights of a typed model by name."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from pohlang.check import typed_ast
from pohlang.check.expressions import get_non_negative_option
from pohlang.check.scope import SymbolTable
from pohlang.syntax import SyntaxNode

type LearnableStatement = typed_ast.RuleStatement | typed_ast.SmoothStatement
type WeightedStatement = LearnableStatement | typed_ast.FitStatement


def check_learnable_weight(scope: SymbolTable, statement: SyntaxNode) -> tuple[float, typed_ast.WeightStatus]:
    """Return the `weight` option of a rule or a `smooth`. A param named `auto` takes precedence over the keyword."""
    node = statement.get_option("weight")
    if node is not None and node.kind == "name" and node.text == "auto" and "auto" not in scope.params:
        return 1.0, "auto"
    return get_non_negative_option(scope, statement, "weight", 1.0), "fixed"


def reject_unlearnable_weights(
    scope: SymbolTable,
    targets: Mapping[str, typed_ast.TargetDefinition],
    factors: Mapping[str, typed_ast.FactorStatement],
) -> None:
    """Report `weight auto` on a target whose problem is not convex, where the adjoint gradient does not apply."""
    for target in targets.values():
        latents = (feature for feature in target.predictor.features if isinstance(feature, typed_ast.LatentFeatures))
        is_joint = any(latent.pairs in factors and factors[latent.pairs].joint for latent in latents)
        if is_joint or target.predictor.kind in ("mlp", "gcn"):
            for statement in get_auto_statements(target).values():
                scope.report_error(
                    f"`weight auto` needs a convex problem, and the predictor of `{target.name}` is not convex",
                    statement,
                    "write a number, or search it: `param w = 1 tune 0.1, 1, 10` and `weight w`",
                )


def _format_weight_name(target_name: str, statement: WeightedStatement) -> str:
    if isinstance(statement, typed_ast.RuleStatement):
        return statement.name
    if isinstance(statement, typed_ast.SmoothStatement):
        return f"smooth {target_name} over {', '.join(statement.graphs)}"
    return f"fit {target_name} to {getattr(statement.to, 'name', None) or format(statement.to, 'g')}"


def get_weighted_statements(target: typed_ast.TargetDefinition) -> dict[str, WeightedStatement]:
    """Return the fits, smooths and soft rules of `target` by a name that is unique in the model."""
    statements: list[WeightedStatement] = [*target.fits, *target.smooths]
    statements += (rule for rule in target.rules if not rule.head.hard)
    names = [_format_weight_name(target.name, statement) for statement in statements]
    name_counts = Counter(names)
    return {
        f"{name} on line {statement.span.line}" if name_counts[name] > 1 and statement.span else name: statement
        for name, statement in zip(names, statements, strict=True)
    }


def _select_by_status(
    target: typed_ast.TargetDefinition, statuses: tuple[typed_ast.WeightStatus, ...]
) -> dict[str, LearnableStatement]:
    return {
        name: statement
        for name, statement in get_weighted_statements(target).items()
        if not isinstance(statement, typed_ast.FitStatement) and statement.weight_status in statuses
    }


def get_auto_statements(target: typed_ast.TargetDefinition) -> dict[str, LearnableStatement]:
    """Return the statements of `target` whose weight is still to be learned."""
    return _select_by_status(target, ("auto",))


def has_auto_weights(model: typed_ast.CheckedModel) -> bool:
    return any(map(get_auto_statements, model.targets.values()))


def get_learned_weights(
    model: typed_ast.CheckedModel, statuses: tuple[typed_ast.WeightStatus, ...] = ("learned", "unsupported")
) -> dict[str, float]:
    return {
        name: statement.weight
        for target in model.targets.values()
        for name, statement in _select_by_status(target, statuses).items()
    }


def replace_weights(
    model: typed_ast.CheckedModel, weights: Mapping[str, float], unsupported_names: Collection[str] = ()
) -> typed_ast.CheckedModel:
    """Return `model` with `weights`, by name. Those that were `auto` become "learned" or "unsupported"."""

    def replace_in_target(target: typed_ast.TargetDefinition) -> typed_ast.TargetDefinition:
        name_by_id = {id(statement): name for name, statement in get_weighted_statements(target).items()}

        def replace_weight[Statement: WeightedStatement](statement: Statement) -> Statement:
            if (name := name_by_id.get(id(statement), "")) not in weights:
                return statement
            changes: dict[str, object] = {"weight": float(weights[name])}
            if getattr(statement, "weight_status", None) == "auto":
                changes["weight_status"] = "unsupported" if name in unsupported_names else "learned"
            return replace(statement, **changes)  # type: ignore[arg-type]

        return replace(
            target,
            fits=tuple(map(replace_weight, target.fits)),
            smooths=tuple(map(replace_weight, target.smooths)),
            rules=tuple(map(replace_weight, target.rules)),
        )

    return replace(model, targets={name: replace_in_target(target) for name, target in model.targets.items()})
