"""Scores of binary predictions, for participants and voxels alike. What is undefined is NaN."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri

from bidsapp.learning.learner import Array

Z_95 = float(ndtri(0.975))
BOOTSTRAP_SAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    ci_low: float = math.nan
    ci_high: float = math.nan


@dataclass(frozen=True)
class Confusion:
    """Counts of calls against outcomes: numbers, or arrays with one entry for each threshold."""

    tp: Array
    fp: Array
    tn: Array
    fn: Array

    @property
    def sensitivity(self) -> Array:
        return ratio(self.tp, self.tp + self.fn)

    @property
    def specificity(self) -> Array:
        return ratio(self.tn, self.tn + self.fp)

    @property
    def ppv(self) -> Array:
        return ratio(self.tp, self.tp + self.fp)

    @property
    def npv(self) -> Array:
        return ratio(self.tn, self.tn + self.fn)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.true_divide(numerator, denominator)


def confusion(outcomes: Array, scores: Array, thresholds: ArrayLike = 0.5) -> Confusion:
    """A score at or above the threshold is a positive call."""
    positives, negatives = _sorted_classes(outcomes, scores)
    fn, tn = (np.asarray(np.searchsorted(values, np.asarray(thresholds))) for values in (positives, negatives))
    return Confusion(tp=len(positives) - fn, fp=len(negatives) - tn, tn=tn, fn=fn)


def roc_curve(outcomes: Array, scores: Array) -> tuple[Array, Confusion]:
    """Every distinct threshold, falling from infinity, and the counts at each."""
    thresholds = np.append(np.inf, np.unique(scores)[::-1])
    return thresholds, confusion(outcomes, scores, thresholds)


def auc(outcomes: Array, scores: Array) -> float:
    """The chance that a positive scores above a negative; a tie counts half."""
    positives, negatives = _sorted_classes(outcomes, scores)
    return float(_placements(positives, negatives).mean()) if len(positives) and len(negatives) else math.nan


def auc_interval(outcomes: Array, scores: Array, participants: Array | None = None) -> Estimate:
    """Return the AUC with the interval of DeLong et al. (1988), as Obuchowski (1997) extends it to clusters.

    Without `participants`, (n,), each row is one. The interval has no width when the classes separate. The lower
    end is then the exact one for as many successes as the smaller class has participants.
    """
    is_positive, scores = np.asarray(outcomes, bool), np.asarray(scores)
    participants = np.arange(len(scores)) if participants is None else participants
    labels, owners = np.unique(participants, return_inverse=True)
    value = auc(outcomes, scores)
    classes = (is_positive, ~is_positive)
    sizes = np.array([len(set(owners[rows])) for rows in classes])
    if sizes.min() < 2:
        return Estimate(value)
    if value in (0, 1):
        fewest = min(effective_count(owners[rows]) for rows in classes)
        return proportion(value * fewest, fewest)
    positives, negatives = _sorted_classes(outcomes, scores)
    placements = np.where(is_positive, _placements(scores, negatives), 1 - _placements(scores, positives))
    # How far each participant's positive rows, and their negative ones, move the AUC: (2, participants).
    influences = np.array(
        [np.bincount(owners[rows], placements[rows] - value, len(labels)) / rows.sum() for rows in classes]
    )
    within_classes = (influences**2).sum(axis=1) @ (sizes / (sizes - 1))
    between_classes = 2 * influences[0] @ influences[1] * len(labels) / (len(labels) - 1)
    margin = Z_95 * math.sqrt(max(within_classes + between_classes, 0))
    return Estimate(value, max(value - margin, 0), min(value + margin, 1))


def call_rates(outcomes: Array, calls: Array, participants: Array) -> dict[str, Estimate]:
    """Return the four rates of yes-or-no calls, (n,), with exact intervals for their `effective_count`."""
    is_positive, is_called = np.asarray(outcomes, bool), np.asarray(calls, bool)
    is_right = is_positive == is_called
    denominators = {"sensitivity": is_positive, "specificity": ~is_positive, "ppv": is_called, "npv": ~is_called}
    rates = dict.fromkeys(denominators, Estimate(math.nan))
    for name, rows in denominators.items():
        if rows.any():
            count = effective_count(participants[rows])
            rates[name] = proportion(is_right[rows].mean() * count, count)
    return rates


def effective_count(participants: Array) -> float:
    """Return how many independent rows these are worth if a participant's rows all agree (Kish 1965).

    It is the number of participants if all have as many rows, and less if a few have most of them.
    """
    _, counts = np.unique(participants, return_counts=True)
    return float(counts.sum() ** 2 / (counts**2).sum())


def proportion(successes: float, total: float) -> Estimate:
    """With the interval of Clopper and Pearson."""
    if total == 0:
        return Estimate(math.nan)
    low = betaincinv(successes, total - successes + 1, 0.025) if successes else 0
    high = betaincinv(successes + 1, total - successes, 0.975) if successes < total else 1
    return Estimate(float(successes / total), float(low), float(high))


def bootstrap(values: ArrayLike, statistic: Callable[..., Array] = np.median, seed: int = 0) -> Estimate:
    """A statistic of per-participant values, NaN left out, with its percentile interval."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    if len(known) < 2:
        return Estimate(float(known[0]) if len(known) else math.nan)
    samples = np.random.default_rng(seed).choice(known, (BOOTSTRAP_SAMPLES, len(known)))
    low, high = np.percentile(statistic(samples, axis=1), [2.5, 97.5])
    return Estimate(float(statistic(known)), float(low), float(high))


def bootstrap_counts(participants: int, seed: int) -> Array:
    """How often each participant is drawn in each sample, (samples, participants)."""
    chances = np.full(participants, 1 / participants)
    return np.random.default_rng(seed).multinomial(participants, chances, BOOTSTRAP_SAMPLES)


def dice(first: Array, second: Array) -> float:
    """The overlap of two boolean masks."""
    return float(ratio(2 * np.count_nonzero(first & second), np.count_nonzero(first) + np.count_nonzero(second)))


def _sorted_classes(outcomes: Array, scores: Array) -> tuple[Array, Array]:
    positive, scores = np.asarray(outcomes, bool), np.asarray(scores)
    scores = scores.view(np.uint8) if scores.dtype == bool else scores
    return np.sort(scores[positive]), np.sort(scores[~positive])


def _placements(values: Array, others: Array) -> Array:
    """The share of the sorted `others` that each value beats."""
    return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / 2 / len(others)
