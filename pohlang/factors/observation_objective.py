"""The penalized loss of observations as a function of one vector, for `lfl` and for the biases of `mf`."""

import numpy as np

from pohlang.factors.bilinear_form import BilinearForm
from pohlang.factors.label_loss import LabelLoss
from pohlang.factors.observation_loss import ObservationLoss
from pohlang.factors.observations import Observations
from pohlang.factors.prior import SideInformationPenalty
from pohlang.numerics.dense import compute_gram, flatten_arrays, multiply_tall, unflatten_arrays
from pohlang.numerics.lbfgs import Preconditioner
from pohlang.numerics.types import Floats


class ObservationObjective:
    """The vector holds row parameters, column parameters, Λ and label weights; the last three may be empty.

    In a graph the column factors are the row factors, times Λ if it is directed. If it is undirected, the effects
    are shared too.
    """

    def __init__(
        self,
        observations: Observations,
        loss: ObservationLoss,
        form: BilinearForm,
        effect_penalties: list[Floats],
        penalty: float,
        label_loss: LabelLoss | None,
    ) -> None:
        self.layout, self.loss, self.form, self.penalty, self.label_loss = (
            observations.layout,
            loss,
            form,
            penalty,
            label_loss,
        )
        self.feature_count = form.factor_count + (
            0 if observations.is_graph else form.factored_count
        )  # leading columns used as features
        self.shapes = [
            (observations.shape[0], form.parameter_count),
            (
                observations.shape[1],
                {"bipartite": form.parameter_count, "directed": form.effect_count, "undirected": 0}[
                    observations.layout
                ],
            ),
            (form.rank, form.rank) if observations.layout == "directed" else (0, 0),
            (self.feature_count + 1, label_loss.output_count if label_loss else 0),
        ]
        self.priors = []
        sides = zip(
            (observations.row_side, observations.column_side),
            self.shapes,
            effect_penalties,
            (True, False),
            strict=False,
        )
        for side, (_, width), side_effect_penalties, has_intercept in sides:
            if width:
                penalties = np.append(np.full(width - form.effect_count, penalty), side_effect_penalties)
                self.priors.append(SideInformationPenalty(side, penalties, width - form.effect_count, has_intercept))

    def build_initial_point(self, effects: list[Floats], rng: np.random.Generator) -> Floats:
        """Return a vector with the fitted `effects` and small random factors, as 0 is stationary."""
        vector = flatten_arrays([np.zeros(shape, np.float32) for shape in self.shapes])
        *matrices, mixing, weights = unflatten_arrays(vector, self.shapes)
        for parameters, fitted_effects in zip(matrices, effects, strict=False):
            factor_count = parameters.shape[1] - self.form.effect_count
            parameters[:, :factor_count] = (
                rng.standard_normal((len(parameters), factor_count), np.float32) * 0.3 / self.form.rank**0.25
            )
            parameters[:, factor_count:] = fitted_effects
        np.fill_diagonal(mixing, 1)
        if self.label_loss:
            weights[:] = self.label_loss.compute_initial_weights(self.feature_count)
        return vector

    def get_parameter_matrices(self, vector: Floats) -> tuple[Floats, Floats]:
        rows, columns, mixing, _ = unflatten_arrays(vector, self.shapes)
        if self.layout == "directed":
            return rows, np.hstack([self.mix_factors(rows, mixing.T), columns])
        return rows, rows if self.layout == "undirected" else columns

    def mix_factors(self, parameters: Floats, mixing: Floats) -> Floats:
        """Return the factors of `parameters`, with each component's multiplied by `mixing`."""
        return multiply_tall(parameters[:, : self.form.factor_count], np.kron(np.eye(self.form.factored_count), mixing))

    def _compute_data_term(self, vector: Floats, compute_curvature: bool) -> tuple[float, Floats]:
        """Return the loss and its gradient in `vector`, or its Hessian's diagonal."""
        result = np.zeros(len(vector), vector.dtype)
        rows, _, mixing, _ = unflatten_arrays(vector, self.shapes)
        row_derivatives, column_derivatives, mixing_derivatives, _ = unflatten_arrays(result, self.shapes)
        endpoint_derivatives = column_derivatives if self.layout == "bipartite" else np.zeros_like(rows)
        value = self.loss.add_gradient(
            self.form, self.get_parameter_matrices(vector), (row_derivatives, endpoint_derivatives), compute_curvature
        )
        if self.layout == "undirected":
            row_derivatives += endpoint_derivatives
        elif self.layout == "directed":
            power, factor_count, rank = 1 + compute_curvature, self.form.factor_count, self.form.rank
            row_derivatives[:, :factor_count] += self.mix_factors(endpoint_derivatives, mixing**power)
            column_derivatives[:] = endpoint_derivatives[:, factor_count:]
            for component_start in range(0, factor_count, max(rank, 1)):
                mixing_derivatives += compute_gram(
                    endpoint_derivatives[:, component_start : component_start + rank],
                    rows[:, component_start : component_start + rank] ** power,
                )
        return value, result

    def __call__(self, vector: Floats) -> tuple[float, Floats]:
        value, gradient = self._compute_data_term(vector, compute_curvature=False)
        blocks, gradient_blocks = unflatten_arrays(vector, self.shapes), unflatten_arrays(gradient, self.shapes)
        for prior, parameters, gradient_block in zip(self.priors, blocks, gradient_blocks, strict=False):
            value += prior.compute_cost(parameters, gradient_block)
        for block, gradient_block in ((blocks[2], gradient_blocks[2]), (blocks[3][:-1], gradient_blocks[3][:-1])):
            value += self.penalty / 2 * float(np.square(block, dtype=np.float64).sum())
            gradient_block += self.penalty * block
        if self.label_loss:
            feature_columns = slice(self.feature_count)
            value += self.label_loss.add_gradient(
                blocks[0][:, feature_columns], blocks[3], gradient_blocks[0][:, feature_columns], gradient_blocks[3]
            )
        return value, gradient

    def compute_curvatures(self, vector: Floats) -> list[Floats]:
        return unflatten_arrays(self._compute_data_term(vector, compute_curvature=True)[1], self.shapes)

    def build_preconditioner(self, vector: Floats) -> Preconditioner:
        blocks, curvatures = unflatten_arrays(vector, self.shapes), self.compute_curvatures(vector)
        if self.label_loss:
            curvatures[0][self.label_loss.rows, : self.feature_count] += np.diag(
                self.label_loss.compute_feature_curvature(blocks[3])
            )
            curvatures[3] += self.label_loss.compute_weight_curvature(blocks[0][:, : self.feature_count])
        block_preconditioners = [
            prior.build_preconditioner(parameters) for prior, parameters in zip(self.priors, curvatures, strict=False)
        ]
        tail_diagonal = flatten_arrays(curvatures[2:], vector.dtype.type) + self.penalty

        def precondition(gradient: Floats) -> Floats:
            step, tail = np.empty_like(gradient), slice(len(gradient) - len(tail_diagonal), None)
            for apply, *gradient_and_step in zip(
                block_preconditioners,
                unflatten_arrays(gradient, self.shapes),
                unflatten_arrays(step, self.shapes),
                strict=False,
            ):
                apply(*gradient_and_step)
            step[tail] = gradient[tail] / tail_diagonal
            return step

        return precondition
