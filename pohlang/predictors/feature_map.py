"""Maps a list of columns and latent features to a matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pohlang.check import typed_ast
from pohlang.data import Dataset
from pohlang.data.feature_encoding import ColumnEncoding, FeatureEncoder
from pohlang.numerics.types import Bools, Floats
from pohlang.tables import Column


@dataclass(frozen=True, eq=False)
class LatentScaling:
    """All columns of a factor share one `scale`, which preserves their relative magnitudes."""

    pairs: str
    center: Floats
    scale: float


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Maps rows to features: the encoded columns first, then each factor's latent columns.

    Without `is_encoded`, a column stays one feature: its numbers or its texts' codes, with NaN for an empty cell.
    """

    columns: tuple[typed_ast.ColumnRef, ...]
    encoder: FeatureEncoder | None
    latents: tuple[LatentScaling, ...]
    is_encoded: bool = True

    @classmethod
    def fit(
        cls, features: Sequence[typed_ast.Feature], raw: bool, dataset: Dataset, get_latent: Callable[[str], Floats]
    ) -> FeatureMap:
        columns = tuple(feature for feature in features if isinstance(feature, typed_ast.ColumnRef))
        encoder = FeatureEncoder.fit([dataset.get_column(column) for column in columns], not raw) if columns else None
        latents = []
        for name in (feature.pairs for feature in features if isinstance(feature, typed_ast.LatentFeatures)):
            latent = get_latent(name)
            scale = 1.0 if raw else float(np.sqrt(latent.var(axis=0, dtype=float).mean())) or 1.0
            latents.append(LatentScaling(name, latent.mean(axis=0, dtype=float), scale))
        return cls(columns, encoder, tuple(latents))

    @classmethod
    def fit_unencoded(
        cls,
        features: Sequence[typed_ast.Feature],
        dataset: Dataset,
        get_latent: Callable[[str], Floats],
        is_labelled: Bools,
    ) -> FeatureMap:
        """A text column's levels are those of the labelled rows, in decreasing order of frequency."""
        columns = tuple(feature for feature in features if isinstance(feature, typed_ast.ColumnRef))
        encodings = tuple(_describe_column(dataset.get_column(column), is_labelled) for column in columns)
        latents = cls.fit(
            [feature for feature in features if feature not in columns], False, dataset, get_latent
        ).latents
        return cls(columns, FeatureEncoder(encodings) if columns else None, latents, is_encoded=False)

    def keep_levels(self, level_counts: Sequence[int]) -> FeatureMap:
        """Return an unencoded map with only the first `level_counts` levels of each text column."""
        encodings = tuple(
            replace(encoding, labels=encoding.labels[:count], means=encoding.means[:count])
            if encoding.kind == "text"
            else encoding
            for encoding, count in zip(self.encodings, level_counts, strict=False)
        )
        return replace(self, encoder=FeatureEncoder(encodings) if encodings else None)

    @property
    def encodings(self) -> tuple[ColumnEncoding, ...]:
        return self.encoder.encodings if self.encoder else ()

    @property
    def is_categorical(self) -> list[bool]:
        """Whether each feature of an unencoded map holds codes."""
        latent_count = sum(len(scaling.center) for scaling in self.latents)
        return [encoding.kind == "text" for encoding in self.encodings] + [False] * latent_count

    @property
    def names(self) -> list[str]:
        latent = [f"latent({scaling.pairs})[{k + 1}]" for scaling in self.latents for k in range(len(scaling.center))]
        if not self.is_encoded:
            return [*(encoding.name for encoding in self.encodings), *latent]
        return [*(self.encoder.names if self.encoder else ()), *latent]

    def apply(self, dataset: Dataset, get_latent: Callable[[str], Floats], intercept: bool = False) -> Floats:
        """Return the matrix of shape (rows, features). `intercept` appends a column of ones."""
        columns = [dataset.get_column(column) for column in self.columns]
        latents = [(get_latent(scaling.pairs) - scaling.center) / scaling.scale for scaling in self.latents]
        if not self.is_encoded:
            arrays = map(_read_unencoded, self.encodings, columns, strict=True)
            return np.vstack([*arrays, *(latent.T for latent in latents)], dtype=float).T
        blocks = [*([self.encoder.apply(columns)] if self.encoder else []), *latents]
        blocks += [np.ones((len(blocks[0]), 1))] if intercept else []
        return np.ascontiguousarray(np.hstack(blocks) if len(blocks) > 1 else blocks[0], dtype=float)


def _describe_column(column: Column, is_labelled: Bools) -> ColumnEncoding:
    if column.kind != "text":
        return ColumnEncoding(column.name, column.kind, (0.0,))
    counts = np.bincount(column.values[column.filled & is_labelled].astype(np.intp), minlength=1)
    codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    return ColumnEncoding(column.name, "text", (0.0,) * len(codes), tuple(column.labels[code] for code in codes))


def _read_unencoded(encoding: ColumnEncoding, column: Column) -> Floats:
    """An unknown text gets the first unused code."""
    values = encoding.get_values(column)
    return np.where(values < 0, len(encoding.labels), values) if encoding.kind == "text" else values
