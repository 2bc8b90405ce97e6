"""Proportional-odds regression (McCullagh 1980), with the weak prior of `logistic.py` on its coefficients.

Its levels are the scores that the training set has, so a raters' median of 6.5 lies between 6 and 7 without
being rounded to either, and a score that nobody has gets no parameter.
"""

from functools import partial
from typing import Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator
from scipy.special import expit, logit

from bidsapp.errors import DataError
from bidsapp.learning.learner import ONE_CLASS, Array, Record
from bidsapp.learning.logistic import MAX_STEPS, PRIOR_SD, TOLERANCE, LogisticFit, standardised_design


class OrdinalFit(Record):
    """The log odds of a score above `levels[k]` are `features @ coefficients - cut_points[k]`."""

    kind: Literal["ordinal"] = "ordinal"
    levels: list[FiniteFloat] = Field(min_length=2)
    cut_points: list[FiniteFloat]
    coefficients: list[FiniteFloat]
    # Of the cut points and then the coefficients, for independent samples.
    covariance: list[list[FiniteFloat]]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        size = len(self.cut_points) + len(self.coefficients)
        if len(self.cut_points) != len(self.levels) - 1 or [len(row) for row in self.covariance] != [size] * size:
            raise ValueError("the levels, cut points and covariance differ in size")
        if (np.diff(self.levels) <= 0).any() or (np.diff(self.cut_points) <= 0).any():
            raise ValueError("the levels and cut points must rise")
        return self

    def level_probabilities(self, features: Array) -> Array:
        """(n, levels), for features of shape (n, coefficients)."""
        up_to = expit(np.array(self.cut_points) - (features @ np.array(self.coefficients))[:, None])
        return np.diff(up_to, prepend=0, append=1)

    def grade_probabilities(self, features: Array, grades: Array) -> Array:
        """(n, grades), for consecutive whole grades. A level between two of them is shared by nearness."""
        shares = np.maximum(1 - np.abs(np.subtract.outer(self.levels, grades)), 0)
        return self.level_probabilities(features) @ shares

    def at_least(self, score: float) -> LogisticFit:
        """The logistic model that it implies for reaching this score."""
        cut = int(np.searchsorted(self.levels, score)) - 1
        if not 0 <= cut < len(self.cut_points):
            raise DataError(ONE_CLASS)
        kept = [cut, *range(len(self.cut_points), len(self.covariance))]
        signs = np.append(-1, np.ones(len(self.coefficients)))
        covariance = np.array(self.covariance)[np.ix_(kept, kept)] * np.outer(signs, signs)
        return LogisticFit(
            intercept=-self.cut_points[cut], coefficients=self.coefficients, covariance=covariance.tolist()
        )


def fit_ordinal(
    features: Array, scores: Array, prior_sd: float = PRIOR_SD, sample_weight: Array | None = None
) -> OrdinalFit:
    """Fit features, (n, n_features), to scores, (n,). A row counts as `sample_weight` independent cases."""
    sample_weight = np.ones(len(scores)) if sample_weight is None else sample_weight
    levels, ranks = np.unique(scores, return_inverse=True)
    if len(levels) < 2:
        raise DataError(ONE_CLASS)
    design, to_original = standardised_design(np.asarray(features, float), sample_weight)
    cuts, slopes = len(levels) - 1, design.shape[1] - 1
    precision = np.repeat([0, prior_sd**-2], [cuts, slopes])
    shares = np.bincount(ranks, sample_weight) / sample_weight.sum()
    weights = np.append(logit(shares.cumsum()[:-1]), np.zeros(slopes))
    posterior = partial(_posterior, design[:, 1:], ranks, sample_weight, precision)
    merit, gradient, information = posterior(weights)
    for _ in range(MAX_STEPS):
        step = np.linalg.solve(information, gradient)
        while np.abs(step).max() > TOLERANCE:
            if (np.diff((weights + step)[:cuts]) > 0).all():
                trial = posterior(weights + step)
                if trial[0] >= merit:
                    break
            step /= 2
        else:
            break
        weights, (merit, gradient, information) = weights + step, trial
    to_units = np.eye(cuts + slopes)
    to_units[:cuts, cuts:], to_units[cuts:, cuts:] = -to_original[0, 1:], to_original[1:, 1:]
    cut_points, coefficients = np.split(to_units @ weights, [cuts])
    return OrdinalFit(
        levels=levels.tolist(),
        cut_points=cut_points.tolist(),
        coefficients=coefficients.tolist(),
        covariance=(to_units @ np.linalg.inv(information) @ to_units.T).tolist(),
    )


def median_grades(probabilities: Array, grades: Array) -> Array:
    """For each row of probabilities, the grade with the least expected absolute error."""
    return grades[(probabilities.cumsum(axis=1) >= 0.5).argmax(axis=1)]


def _posterior(
    features: Array, ranks: Array, sample_weight: Array, precision: Array, weights: Array
) -> tuple[float, Array, Array]:
    """The log posterior, its gradient and its information matrix.

    With a case's upper and lower cut points at a and b on its own scale, its likelihood is expit(a) - expit(b).
    That equals expit(a) expit(-b) (1 - exp(b - a)), whose factors keep their precision far out in the tails.
    """
    cuts = len(weights) - features.shape[1]
    to_upper, to_lower = (np.hstack([np.eye(cuts + 1, cuts, -below)[ranks], -features]) for below in (0, 1))
    upper = np.where(ranks < cuts, to_upper @ weights, np.inf)
    lower = np.where(ranks > 0, to_lower @ weights, -np.inf)
    above, below, apart, to_gap = expit(-upper), expit(lower), -np.expm1(lower - upper), to_upper - to_lower
    likelihood = sample_weight @ (np.log(apart) - np.logaddexp(0, -upper) - np.logaddexp(0, lower))
    gradient = (above * to_upper.T - below * to_lower.T + (1 / apart - 1) * to_gap.T) @ sample_weight
    curvatures = (above * (1 - above), below * (1 - below), (1 - apart) / apart**2)
    information = np.diag(precision)
    for rows, curvature in zip((to_upper, to_lower, to_gap), curvatures, strict=True):
        information += (rows.T * sample_weight * np.maximum(curvature, 1e-12)) @ rows
    return likelihood - precision @ weights**2 / 2, gradient - precision * weights, information
