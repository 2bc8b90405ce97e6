"""Section 4 of the paper: one model, its threshold, and how well the two do out of sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bidsapp.learning.learner import Array
from bidsapp.learning.logistic import Logistic
from bidsapp.learning.metrics import Estimate, auc_interval, call_rates
from bidsapp.learning.model_file import Predictor
from bidsapp.learning.ordinal import fit_ordinal
from bidsapp.learning.roc import most_sensitive_threshold
from bidsapp.learning.validation import Split, monte_carlo_splits, participant_weights, stratified_folds
from bidsapp.workflows.swelling import SCORE
from bidsapp.workflows.swelling.predict import apply_predictor
from bidsapp.workflows.swelling.scores import has_outcome
from bidsapp.workflows.swelling.settings import Outcome

SPECIFICITY_ABOVE = 0.90
MONTE_CARLO_SPLITS = 100
# The paper tested on 49 of 95 children.
TEST_SHARE = 49 / 95
MAX_FOLDS = 10
KINDS = {"stable": "stable biomarkers", "all": "all biomarkers", "sulcal": "sulcal only"}
PREDICTED = ["probability", "ci_low", "ci_high", "call"]


@dataclass(frozen=True)
class Design:
    """An outcome's cases and splits. Every model of that outcome is validated on these."""

    cases: pd.DataFrame
    outcome: Outcome
    observed: Array
    # The rows of the saved model. With a fixed split, its training set, so that the test figures are its own.
    training: Array
    folds: list[Split]
    repeats: list[Split]

    @classmethod
    def of(cls, cases: pd.DataFrame, outcome: Outcome, fixed: Split | None, seed: int) -> Self:
        observed, participants = has_outcome(cases, outcome).to_numpy(), cases["participant_id"].to_numpy(str)
        folds = [fixed] if fixed else stratified_folds(participants, observed, MAX_FOLDS, seed)
        share = len(set(participants[fixed[1]])) / len(set(participants)) if fixed else TEST_SHARE
        repeats = monte_carlo_splits(participants, observed, share, MONTE_CARLO_SPLITS, seed)
        usable = ([split for split in each if len(set(observed[split[0]])) == 2] for each in (folds, repeats))
        return cls(cases, outcome, observed, fixed[0] if fixed else np.arange(len(cases)), *usable)


@dataclass(frozen=True)
class Validated:
    outcome: Outcome
    learner: str
    # A key of KINDS.
    kind: str
    predictor: Predictor
    # Out of sample, by stem: `participant_id`, `observed` and PREDICTED.
    predictions: pd.DataFrame
    performance: dict[str, Estimate]

    @property
    def name(self) -> str:
        if self.learner == "ordinal":
            return "ordinal_sulcal" if self.kind == "sulcal" else "ordinal"
        cut_off = self.outcome.severe_score
        return f"score{cut_off:g}_{self.kind}" if cut_off else f"{self.outcome.name}_{self.kind}"

    @property
    def label(self) -> str:
        what = self.outcome.outcome_column or f"Score ≥ {self.outcome.severe_score:g}"
        return f"{what}, {KINDS[self.kind]}" + ", ordinal" * (self.learner == "ordinal")


def fit_and_validate(design: Design, learner: str, kind: str, features: Sequence[str]) -> Validated:
    cases, observed = design.cases, design.observed
    values, participants = cases[list(features)].to_numpy(), cases["participant_id"].to_numpy(str)

    def train(rows: Array) -> Predictor:
        # A child's scans are alike, so together they count as one case.
        weights = participant_weights(participants[rows])
        if learner == "ordinal" and design.outcome.severe_score is not None:
            ordinal = fit_ordinal(values[rows], cases[SCORE].to_numpy()[rows], sample_weight=weights)
            fit = ordinal.at_least(design.outcome.severe_score)
        else:
            fit = Logistic().fit(values[rows], observed[rows], weights)
        threshold = most_sensitive_threshold(observed[rows], fit.predict_proba(values[rows]), SPECIFICITY_ABOVE)
        return Predictor(features=list(features), fit=fit, threshold=threshold)

    predictor = train(design.training)
    predictions = pd.DataFrame(math.nan, cases.index, PREDICTED)
    for rows, test in design.folds:
        predictions.iloc[test] = apply_predictor(train(rows), values[test])
    predictions = predictions.assign(participant_id=participants, observed=observed).dropna(subset="probability")
    performance = score_predictions(predictions)
    fitted = predictor.fit.predict_proba(values[design.training])
    performance["auc_training"] = auc_interval(observed[design.training], fitted, participants[design.training])
    repeats = [
        _scores(participants[test], observed[test], *apply_predictor(train(rows), values[test]).T[[0, -1]])
        for rows, test in design.repeats
    ]
    for metric in repeats[0] if repeats else ():
        performance[f"{metric}_monte_carlo"] = _mean_estimate([repeat[metric] for repeat in repeats])
    return Validated(design.outcome, learner, kind, predictor, predictions, performance)


def score_predictions(predictions: pd.DataFrame) -> dict[str, Estimate]:
    """Score the scans' predictions, with intervals that count children."""
    participants = predictions["participant_id"].to_numpy(str)
    return _scores(participants, *predictions[["observed", "probability", "call"]].to_numpy(float).T)


def _scores(participants: Array, observed: Array, probabilities: Array, calls: Array) -> dict[str, Estimate]:
    """A model that makes no calls (NaN) has only an AUC."""
    rates = {} if np.isnan(calls).any() else call_rates(observed, calls, participants)
    return {"auc": auc_interval(observed, probabilities, participants), **rates}


def _mean_estimate(estimates: Sequence[Estimate]) -> Estimate:
    """The paper averages the interval's ends along with the value."""
    table = np.ma.masked_invalid([[each.value, each.ci_low, each.ci_high] for each in estimates])
    return Estimate(*table.mean(axis=0).filled(math.nan).tolist())
