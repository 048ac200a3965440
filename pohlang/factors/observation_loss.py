"""The loss of observations under a `BilinearForm`, with derivatives: squared error for numbers, else log loss."""

from itertools import pairwise

import numpy as np

from pohlang.factors.bilinear_form import CHUNK_OBSERVATION_COUNT, BilinearForm
from pohlang.factors.observations import Observations
from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.sorting import argsort_int32
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import fastmath_kernel
from pohlang.runtime.parallel import parallel_map, split_into_ranges

MAX_STRIPE_COUNT = 16
BAND_ROW_COUNT = 100_000


class ObservationLoss:
    """The total loss of observations whose values are outcome indices or, with one outcome, numbers.

    The matrix is tiled by row and column stripes. Tiles on one diagonal share no row or column, so threads add to
    the gradient without locks, in an order independent of the thread count. A tall matrix is first split into
    bands of rows, whose parameters stay in the cache from one diagonal to the next.
    """

    def __init__(
        self, observations: Observations, weights: Floats | None = None, offsets: Floats | None = None
    ) -> None:
        """`offsets` are added to the outcomes' logits."""
        band_count = max(observations.shape[0] // BAND_ROW_COUNT, 1)
        stripe_count = (
            min(2 * int(np.sqrt(len(observations) / band_count / CHUNK_OBSERVATION_COUNT / 4) + 0.5), MAX_STRIPE_COUNT)
            or 1
        )
        band, row_stripe = np.divmod(_assign_stripes(observations.first, band_count * stripe_count), stripe_count)
        tiles = (
            band * stripe_count + (_assign_stripes(observations.second, stripe_count) - row_stripe) % stripe_count
        ) * stripe_count + row_stripe
        order = argsort_int32(tiles * 4096 + observations.first // 64 % 4096)  # by tile, then roughly by row
        self.first, self.second, self.side = (
            observations.first[order],
            observations.second[order],
            observations.pair_side[order],
        )
        self.values = observations.values[order].astype(np.float32)
        self.weights = None if weights is None else weights[order].astype(np.float32)
        self.offsets = offsets
        bounds = pairwise(sizes_to_indptr(np.bincount(tiles, minlength=band_count * stripe_count**2)).tolist())
        tile_chunks = [
            [slice(start + a, start + b) for a, b in split_into_ranges(stop - start, CHUNK_OBSERVATION_COUNT)]
            for start, stop in bounds
        ]
        self.diagonals = [
            tile_chunks[start : start + stripe_count] for start in range(0, len(tile_chunks), stripe_count)
        ]

    def add_gradient(
        self,
        form: BilinearForm,
        parameters: tuple[Floats, Floats],
        gradients: tuple[Floats, Floats | None],
        compute_curvature: bool = False,
        row_losses: Floats | None = None,
    ) -> float:
        """Return the loss, and add its gradient in the row and column `parameters` to `gradients`.

        If `compute_curvature`, add the Hessian's diagonal instead. Each row's loss is added to `row_losses`, if given.
        """
        basis = form.basis.astype(parameters[0].dtype)
        offsets = (np.zeros(basis.shape[1]) if self.offsets is None else self.offsets).astype(basis.dtype)
        rows, columns = map(np.square, parameters) if compute_curvature else parameters

        def process_chunk(chunk: slice) -> float:
            first, second, side, values = self.first[chunk], self.second[chunk], self.side[chunk], self.values[chunk]
            scores = form.compute_scores(*parameters, first, second, side)
            if basis.shape[1] > 1:
                losses, score_derivatives = _compute_log_loss(scores, values, basis, offsets, compute_curvature)
            else:
                scores -= values
                losses, score_derivatives = (
                    np.square(scores[0]),
                    np.full_like(scores, 2) if compute_curvature else 2 * scores,
                )
            if self.weights is not None:
                losses, score_derivatives = losses * self.weights[chunk], score_derivatives * self.weights[chunk]
            side = np.square(side) if compute_curvature else side
            form.add_parameter_gradient(gradients[0], columns, first, second, side, score_derivatives)
            if gradients[1] is not None:
                form.add_parameter_gradient(gradients[1], rows, second, first, side, score_derivatives)
            if row_losses is not None:
                np.add.at(row_losses, first, losses.astype(row_losses.dtype))
            return float(losses.sum(dtype=np.float64))

        return sum(
            sum(parallel_map(lambda tile: sum(map(process_chunk, tile)), diagonal)) for diagonal in self.diagonals
        )


def _assign_stripes(indices: Ints, stripe_count: int) -> Ints:
    """Return each observation's stripe: a range of `indices` with about equally many observations."""
    return (sizes_to_indptr(np.bincount(indices)) * stripe_count // (len(indices) + 1)).astype(np.int32)[indices]


def _compute_log_loss(
    scores: Floats, observed: Floats, basis: Floats, offsets: Floats, compute_curvature: bool
) -> tuple[Floats, Floats]:
    """Return each observation's log loss, and its first or second derivative in each component's score."""
    probabilities = basis.T @ scores
    losses = _shift_logits(probabilities, offsets, observed)
    normalizers = np.exp(probabilities, out=probabilities).sum(axis=0)
    losses += np.log(normalizers)
    if compute_curvature:
        probabilities /= normalizers
        return losses, np.maximum(basis**2 @ probabilities - (basis @ probabilities) ** 2, 0)
    _to_softmax_residuals(probabilities, normalizers, observed)
    return losses, basis @ probabilities


@fastmath_kernel
def _shift_logits(logits: Floats, offsets: Floats, observed: Floats) -> Floats:
    """Add `offsets` to `logits` (outcome_count, n) and subtract each column's maximum, in place.

    Return how far each `observed` outcome's logit is below the maximum.
    """
    max_logits, logit_gaps = np.full(len(observed), -np.inf, logits.dtype), np.zeros(len(observed), logits.dtype)
    for outcome in range(len(logits)):
        outcome_values, offset = logits[outcome], offsets[outcome]
        for index in range(len(observed)):
            max_logits[index] = max(max_logits[index], outcome_values[index] + offset)
    for outcome in range(len(logits)):
        outcome_values, offset, code = logits[outcome], offsets[outcome], np.float32(outcome)
        for index in range(len(observed)):
            outcome_values[index] += offset - max_logits[index]
            logit_gaps[index] -= outcome_values[index] * np.float32(observed[index] == code)
    return logit_gaps


@fastmath_kernel
def _to_softmax_residuals(exponentials: Floats, normalizers: Floats, observed: Floats) -> None:
    """Overwrite `exponentials` (outcome_count, n) with the probabilities minus the one-hot `observed`."""
    for outcome in range(len(exponentials)):
        outcome_values, code = exponentials[outcome], np.float32(outcome)
        for index in range(len(observed)):
            outcome_values[index] = outcome_values[index] / normalizers[index] - np.float32(observed[index] == code)
