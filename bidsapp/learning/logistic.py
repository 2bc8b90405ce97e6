"""Logistic regression with a weak Gaussian prior, which keeps it finite and sensible when the classes separate.

The prior is on standardised features, so units do not matter, and features that tell the same story share
their weight. It fades as the sample grows: a voxel model equals the plain maximum-likelihood fit.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import FiniteFloat, model_validator
from scipy.special import expit

from bidsapp.errors import DataError
from bidsapp.learning.learner import ONE_CLASS, Array, Record

# Log odds for one standard deviation of a feature (after Gelman et al. 2008).
PRIOR_SD = 2.5
MAX_STEPS = 100
TOLERANCE = 1e-7


class LogisticFit(Record):
    kind: Literal["logistic"] = "logistic"
    intercept: FiniteFloat
    coefficients: list[FiniteFloat]
    # Of the intercept and then the coefficients, for independent samples.
    covariance: list[list[FiniteFloat]] | None = None

    @model_validator(mode="after")
    def _covariance_fits(self) -> Self:
        size = self.n_features + 1
        if self.covariance is not None and [len(row) for row in self.covariance] != [size] * size:
            raise ValueError(f"the covariance must be {size} by {size}")
        return self

    @property
    def n_features(self) -> int:
        return len(self.coefficients)

    def predict_proba(self, features: Array) -> Array:
        return expit(self.intercept + features @ np.array(self.coefficients))


@dataclass(frozen=True)
class Logistic:
    # A similar fit to start from. It saves steps and does not change the answer.
    start: LogisticFit | None = None
    prior_sd: float = PRIOR_SD

    def fit(self, features: Array, outcomes: Array, sample_weight: Array | None = None) -> LogisticFit:
        """Fit features, (n, n_features), to outcomes, (n,). A row counts as `sample_weight` independent cases."""
        outcomes = np.asarray(outcomes, float)
        if outcomes.min() == outcomes.max():
            raise DataError(ONE_CLASS)
        design, to_original = standardised_design(np.asarray(features, float), sample_weight)
        weights: Array = np.zeros(design.shape[1])
        if self.start:
            weights = np.linalg.lstsq(to_original, [self.start.intercept, *self.start.coefficients])[0]
        precision = prior_precision(design.shape[1], self.prior_sd)
        weights, information = _maximise(design, outcomes, precision, weights, sample_weight)
        intercept, *coefficients = to_original @ weights
        covariance = to_original @ np.linalg.inv(information) @ to_original.T
        return LogisticFit(intercept=intercept, coefficients=coefficients, covariance=covariance.tolist())


def prior_precision(size: int, prior_sd: float = PRIOR_SD) -> Array:
    """Of each weight of a standardised design. The intercept is free."""
    return np.append(0, np.full(size - 1, prior_sd**-2))


def log_likelihood(logits: Array, outcomes: Array, sample_weight: Array | None = None) -> float:
    # This is logaddexp(0, logits), in a fifth of the time.
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    terms = outcomes * logits - softplus
    return float(terms.sum() if sample_weight is None else sample_weight @ terms)


def standardised_design(features: Array, sample_weight: Array | None = None) -> tuple[Array, Array]:
    """A column of ones beside the standardised features, and the map from its weights to theirs."""
    mean = np.average(features, axis=0, weights=sample_weight)
    spread = np.sqrt(np.average((features - mean) ** 2, axis=0, weights=sample_weight))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-12 * np.abs(mean))
    to_original = np.diag([1, *scale])
    to_original[0, 1:] = -mean * scale
    return np.column_stack([np.ones(len(features)), (features - mean) * scale]), to_original


def _maximise(
    design: Array, outcomes: Array, precision: Array, weights: Array, sample_weight: Array | None
) -> tuple[Array, Array]:
    """Newton's method with step halving. Returns the weights and their information matrix."""
    weighted = design.T if sample_weight is None else design.T * sample_weight

    def evaluate(candidate: Array) -> tuple[Array, float]:
        logits = design @ candidate
        return logits, log_likelihood(logits, outcomes, sample_weight) - precision @ candidate**2 / 2

    logits, merit = evaluate(weights)
    for _ in range(MAX_STEPS):
        probabilities = expit(logits)
        variances = np.maximum(probabilities * (1 - probabilities), 1e-12)
        information = (weighted * variances) @ design + np.diag(precision)
        step = np.linalg.solve(information, weighted @ (outcomes - probabilities) - precision * weights)
        while np.abs(step).max() > TOLERANCE and (trial := evaluate(weights + step))[1] < merit:
            step /= 2
        if np.abs(step).max() <= TOLERANCE:
            break
        weights, (logits, merit) = weights + step, trial
    return weights, information
