"""Validation that splits by participant. A choice made inside `evaluate` is nested by construction."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, StratifiedGroupKFold

from bidsapp.errors import DataError
from bidsapp.learning.learner import Array
from bidsapp.learning.metrics import Estimate

Score = TypeVar("Score")
# Indices of the training rows and of the test rows.
Split = tuple[Array, Array]

# The table column that fixes the test set, and whether each of its values means that set.
SPLIT = "split"
SPLIT_NAMES = {"train": False, "training": False, "test": True, "testing": True}


def participant_folds(
    participants: Sequence[str] | Array, max_folds: int | None = None, seed: int = 0
) -> list[Split]:
    """Leave one participant out; with more participants than `max_folds`, that many folds."""
    if max_folds is None or len(set(participants)) <= max_folds:
        splitter = LeaveOneGroupOut()
    else:
        splitter = GroupKFold(max_folds, shuffle=True, random_state=seed)
    return list(splitter.split(np.zeros(len(participants)), groups=participants))


def stratified_folds(participants: Array, outcomes: Array, max_folds: int, seed: int) -> list[Split]:
    """Folds with like shares of the outcome, for predictions that are pooled over folds.

    Leaving one out would lower a case's prediction just when it is positive, which biases a pooled AUC.
    """
    rarer = min(len(set(participants[outcomes == value])) for value in (True, False))
    if rarer < 2:
        return participant_folds(participants)
    splitter = StratifiedGroupKFold(min(max_folds, rarer), shuffle=True, random_state=seed)
    return [split for split in splitter.split(participants, outcomes, participants) if len(split[1])]


def fixed_split(participants: Sequence[str] | Array, names: Sequence[str | None]) -> Split | None:
    """The split that a `split` column gives, or None if nobody has a value in it."""
    if all(name is None for name in names):
        return None
    sides: dict[str, bool] = {}
    for participant, name in zip(participants, names, strict=True):
        side = SPLIT_NAMES.get((name or "").lower())
        if side is None:
            raise DataError(f"the split of {participant} is {name or 'n/a'!r}; write train or test")
        if sides.setdefault(participant, side) != side:
            raise DataError(f"the split column puts {participant} in both the training and the test set")
    is_test = np.array([sides[participant] for participant in participants])
    if is_test.all() or not is_test.any():
        raise DataError("the split column needs participants in both train and test")
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def participant_weights(participants: ArrayLike) -> Array:
    """Return a weight for each row, (n,), such that each participant's rows add up to 1."""
    _, rows, counts = np.unique(participants, return_inverse=True, return_counts=True)
    return 1 / counts[rows]


def monte_carlo_splits(
    participants: Array, outcomes: Array, test_share: float, count: int, seed: int
) -> Iterator[Split]:
    """Random splits in which both sets have participants with and without the outcome."""
    labels, rows = np.unique(participants, return_inverse=True)
    ever_positive = np.bincount(rows, outcomes) > 0
    random = np.random.default_rng(seed)
    for _ in range(count):
        is_test = np.zeros(len(labels), bool)
        for stratum in (np.flatnonzero(ever_positive), np.flatnonzero(~ever_positive)):
            size = min(max(round(test_share * len(stratum)), 1), max(len(stratum) - 1, 0))
            is_test[random.choice(stratum, size, replace=False)] = True
        yield np.flatnonzero(~is_test[rows]), np.flatnonzero(is_test[rows])


def out_of_sample(
    splits: Iterable[Split], evaluate: Callable[[Array, Array], Iterable[Score]]
) -> dict[int, Score]:
    """What `evaluate(train, test)` gives for each test row, by row."""
    scores: dict[int, Score] = {}
    for train, test in splits:
        scores.update(zip(test.tolist(), evaluate(train, test), strict=True))
    return dict(sorted(scores.items()))


def performance_table(scores: Mapping[str, Mapping[str, Estimate]]) -> pd.DataFrame:
    """`performance.tsv` from estimates by model and metric."""
    return pd.DataFrame(
        {"model": model, "metric": metric, **asdict(estimate)}
        for model, estimates in scores.items()
        for metric, estimate in estimates.items()
    )


def saved_figures(estimates: Mapping[str, Estimate]) -> dict[str, float]:
    """The estimates that are defined, as a model file holds them."""
    return {metric: estimate.value for metric, estimate in estimates.items() if np.isfinite(estimate.value)}
