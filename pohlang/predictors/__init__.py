"""Predictors. Each kind has one module, which parameterizes a target's problem and applies the fitted parameters."""

from collections.abc import Mapping

from pohlang.predictors.base import Parameterization


def get_parameterization_class(kind: str) -> type[Parameterization]:
    """Return the class for a `PredictStatement.kind`. The kind "free" has no parameters, and so no class."""
    from pohlang.predictors.additive import AdditiveParameterization
    from pohlang.predictors.linear import LinearParameterization
    from pohlang.predictors.network import NetworkParameterization

    classes: Mapping[str, type[Parameterization]] = {
        "linear": LinearParameterization,
        "additive": AdditiveParameterization,
        "mlp": NetworkParameterization,
        "gcn": NetworkParameterization,
    }
    return classes[kind]
