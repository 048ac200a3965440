"""The codec of a factor model: its embedder infers a row's latent features, and its scorer predicts pairs."""

import operator
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from pohlang.check.typed_ast import FactorStatement, PairsStatement
from pohlang.compile.lower_factor import get_layout
from pohlang.factors.als import AlsFoldIn
from pohlang.factors.base import FoldIn, PairScorer
from pohlang.factors.bilinear_form import BilinearForm, build_least_squares_form
from pohlang.factors.encoding import PairValueEncoder, SideInformationEncoder
from pohlang.factors.factor_model import FactorModel
from pohlang.factors.lfl import LflFoldIn
from pohlang.factors.method import FactorMethod
from pohlang.factors.prior import GaussianPrior
from pohlang.factors.spectral import SpectralFoldIn
from pohlang.factors.transforms import MatrixTransform, TransformKind
from pohlang.inference.factor import FrozenFactor, get_side_columns
from pohlang.numerics.types import Floats
from pohlang.numerics.validation import (
    SerializedDict,
    require_array,
    require_finite_floats,
    require_int,
    require_non_negative,
    require_positive,
    require_strings,
    require_valid,
)
from pohlang.serialization.feature_codec import deserialize_encoder


def serialize_factor(factor: FrozenFactor, includes_scorer: bool) -> SerializedDict:
    """The scorer contains the training rows' factors, which only the prediction of pairs needs."""
    predictor = factor.fitted.model
    method, coding = predictor.method, predictor.value_encoder
    return {
        "transform": method.transform,
        "levels": method.levels,
        "ordinal": method.is_ordinal,
        "seed": method.seed,
        "values": {
            "labels": coding.labels,
            "centre": coding.center,
            "unit": coding.scale,
            "limits": coding.value_range,
        },
        "row_side": _serialize_side_coding(predictor.row_side_encoder),
        "pair_side": _serialize_side_coding(predictor.pair_side_encoder),
        "shortest": predictor.min_norm,
        "embedder": _serialize_embedder(predictor.fold_in),
        "scorer": _serialize_scorer(predictor.scorer) if includes_scorer else None,
    }


def deserialize_factor(
    serialized: SerializedDict, statement: FactorStatement, pairs: PairsStatement, shape: tuple[int, int]
) -> tuple[FrozenFactor, int]:
    """Return the factor and its number of latent features. `shape` is that of the factorized matrix."""
    row_columns, pair_columns = get_side_columns(statement)
    row_side = _deserialize_side_coding(serialized["row_side"], len(row_columns))
    pair_side = _deserialize_side_coding(serialized["pair_side"], len(pair_columns))
    levels, values = require_finite_floats(serialized["levels"], None), serialized["values"]
    transform_kind, seed = _require_transform_kind(serialized["transform"]), operator.index(serialized["seed"])
    method = FactorMethod(statement.method, transform_kind, levels, bool(serialized["ordinal"]), seed)
    labels, limits = require_strings(values["labels"]), [float(limit) for limit in values["limits"]]
    coding = PairValueEncoder(labels, float(values["centre"]), require_positive(values["unit"]), limits)
    require_valid(len(limits) in (0, 2) and (len(levels) > 1) == (statement.method == "lfl"))
    layout = get_layout(pairs)
    deserializer = _FactorDeserializer(method, *shape, layout == "directed", len(pair_side.means))
    embedder, latent_count = deserializer.deserialize_embedder(serialized["embedder"])
    scorer = deserializer.deserialize_scorer(serialized["scorer"])
    min_norm = None if serialized["shortest"] is None else require_non_negative(serialized["shortest"])
    predictor = FactorModel(
        method, layout, pairs.unlisted_zero, scorer, embedder, coding, row_side, pair_side, min_norm, None
    )
    return FrozenFactor.from_predictor(predictor, statement), latent_count


def _serialize_side_coding(coding: SideInformationEncoder) -> SerializedDict:
    return {"columns": coding.encoder or [], "codes": coding.code_columns, "means": coding.means}


def _deserialize_side_coding(serialized: SerializedDict, column_count: int) -> SideInformationEncoder:
    """The columns whose indices are in `codes` have a second, categorical encoding."""
    encoder = deserialize_encoder(serialized["columns"])
    codes = [require_int(code, column_count - 1) for code in serialized["codes"]]
    require_valid(len(encoder.encodings) == column_count + len(codes))
    means = require_finite_floats(serialized["means"], len(encoder.names))
    return SideInformationEncoder(serialized["columns"] or None, codes, means)


def _serialize_embedder(embedder: FoldIn) -> SerializedDict:
    """`columns` has one matrix or, in a directed graph, one for outgoing and one for incoming links."""
    if isinstance(embedder, SpectralFoldIn):
        return {
            "columns": list(embedder.matrices),
            "transform": _serialize_transform(embedder.transform),
            "symmetrise": embedder.symmetrizes_graph,
        }
    if isinstance(embedder, AlsFoldIn):
        priors, transform, method_entries = embedder.gaussian_priors, embedder.transforms[0], {}
    else:
        assert isinstance(embedder, LflFoldIn)
        priors, transform = [embedder.gaussian_prior], embedder.transform
        method_entries = {"form": _serialize_form(embedder.form), "zero_share": embedder.negative_sampling_rate}
    return {
        "columns": list(embedder.column_parameters),
        "transform": _serialize_transform(transform),
        "features": embedder.feature_count,
        **method_entries,
        "priors": [
            {"coefficients": prior.coefficients, "intercepts": prior.intercepts, "penalties": prior.penalties}
            for prior in priors
        ],
    }


def _serialize_scorer(scorer: PairScorer) -> SerializedDict:
    form, transform = _serialize_form(scorer.form), _serialize_transform(scorer.transform)
    return {"form": form, "rows": scorer.rows, "columns": scorer.columns, "transform": transform}


def _serialize_form(form: BilinearForm) -> SerializedDict:
    return {"basis": form.basis, "factored": form.factored_count, "rank": form.rank}


def _serialize_transform(transform: MatrixTransform | None) -> SerializedDict | None:
    if transform is None:
        return None
    rows, columns = (transform.row_degrees, transform.row_fill), (transform.column_degrees, transform.column_fill)
    return {"kind": transform.kind, "rows": np.stack(rows), "columns": np.stack(columns)}


@dataclass(frozen=True, eq=False)
class _FactorDeserializer:
    """Validates the embedder and the scorer against the dimensions that they must have."""

    method: FactorMethod
    row_count: int
    column_count: int
    is_directed: bool
    slope_count: int  # the number of encoded side features of a listing

    def deserialize_embedder(self, serialized: SerializedDict) -> tuple[FoldIn, int]:
        """Return the embedder and its number of latent features."""
        transform, width = self._deserialize_transform(serialized["transform"]), serialized["columns"][0].shape[1]
        matrices = [_require_parameters(matrix, self.column_count, width) for matrix in serialized["columns"]]
        require_valid(len(matrices) == 1 + (self.is_directed and not serialized.get("symmetrise")))
        if transform and self.method.name in ("socdim", "smf"):
            return SpectralFoldIn(transform, matrices, bool(serialized["symmetrise"])), width
        feature_count = require_int(serialized["features"], width)
        matrices = [matrix.astype(np.float32, copy=False) for matrix in matrices]
        if self.method.name == "mf":
            require_valid(width > self.slope_count and len(serialized["priors"]) == len(matrices))
            priors = [_deserialize_prior(prior, width) for prior in serialized["priors"]]
            transforms = [transform, transform and transform.transpose()][: len(matrices)]
            return AlsFoldIn(feature_count, matrices, priors, transforms), feature_count * len(matrices)
        form = self._deserialize_form(serialized["form"], width)
        prior = _deserialize_prior(serialized["priors"][0], width + form.effect_count * self.is_directed)
        zero_fraction = min(require_positive(serialized["zero_share"]), 1.0)
        return LflFoldIn(
            form, feature_count, matrices, prior, self.method.levels, transform, zero_fraction
        ), feature_count

    def deserialize_scorer(self, serialized: SerializedDict | None) -> PairScorer:
        """For None, return a placeholder that has only the matrix's shape."""
        if serialized is None:
            return PairScorer(
                build_least_squares_form(0), np.zeros((self.row_count + 1, 0)), np.zeros((self.column_count + 1, 0))
            )
        row_factors = _require_parameters(serialized["rows"], self.row_count + 1, None)
        form = self._deserialize_form(serialized["form"], row_factors.shape[1])
        column_factors = _require_parameters(serialized["columns"], self.column_count + 1, form.parameter_count)
        return PairScorer(form, row_factors, column_factors, self._deserialize_transform(serialized["transform"]))

    def _deserialize_form(self, serialized: SerializedDict, width: int) -> BilinearForm:
        basis = require_finite_floats(serialized["basis"], None, len(self.method.levels) or 1)
        factored_count, rank = require_int(serialized["factored"], len(basis)), require_int(serialized["rank"], width)
        form = BilinearForm(basis, factored_count, rank, self.slope_count)
        require_valid(len(basis) and form.parameter_count == width)
        return form

    def _deserialize_transform(self, serialized: SerializedDict | None) -> MatrixTransform | None:
        if serialized is None:
            return None
        row_degrees, row_fill = require_finite_floats(serialized["rows"], 2, self.row_count)
        column_degrees, column_fill = require_finite_floats(serialized["columns"], 2, self.column_count)
        return MatrixTransform(
            _require_transform_kind(serialized["kind"]), row_degrees, column_degrees, row_fill, column_fill
        )


def _require_transform_kind(value: Any) -> TransformKind:
    require_valid(isinstance(value, str) and value in get_args(TransformKind.__value__))
    return value


def _deserialize_prior(serialized: SerializedDict, width: int) -> GaussianPrior:
    coefficients = _require_parameters(serialized["coefficients"], None, width)
    intercepts = _require_parameters(serialized["intercepts"], width)
    return GaussianPrior(coefficients, intercepts, intercepts, require_finite_floats(serialized["penalties"], width))


def _require_parameters(value: Any, *shape: int | None) -> Floats:
    """Unlike `require_finite_floats`, keep the precision that the parameters were trained in."""
    require_valid(require_array(value, "f", *shape).itemsize in (4, 8) and np.isfinite(value).all())
    return value
