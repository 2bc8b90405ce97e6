"""Beyond the paper: the score itself, set against a constant guess and against the raters."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from bidsapp.learning.agreement import by_participant, weighted_kappa, weighted_mean
from bidsapp.learning.learner import Array
from bidsapp.learning.metrics import Estimate
from bidsapp.learning.ordinal import OrdinalFit, fit_ordinal
from bidsapp.learning.validation import participant_weights
from bidsapp.workflows.swelling import SCORE
from bidsapp.workflows.swelling.models import Design
from bidsapp.workflows.swelling.predict import apply_grader
from bidsapp.workflows.swelling.scores import rater_columns
from bidsapp.workflows.swelling.settings import GRADE, GRADE_COLUMNS

# The column of the training set's median score, and the rows of performance.tsv beside the model's.
GUESS = "grade_training_median"
BASELINE, RATERS = "median_grade", "raters"


def fit_grades(cases: pd.DataFrame, features: Sequence[str]) -> OrdinalFit:
    weights = participant_weights(cases["participant_id"].to_numpy(str))
    return fit_ordinal(cases[list(features)].to_numpy(), cases[SCORE].to_numpy(), sample_weight=weights)


def grades_out_of_sample(design: Design, features: Sequence[str]) -> pd.DataFrame:
    """By stem: the predicted grade, each grade's probability and the GUESS."""
    found = pd.DataFrame(math.nan, design.cases.index, [GRADE, *GRADE_COLUMNS, GUESS])
    for rows, test in design.folds:
        training, values = design.cases.iloc[rows], design.cases[list(features)].to_numpy()[test]
        found.iloc[test, :-1] = apply_grader(fit_grades(training, features), values)
        found.iloc[test, -1] = training[SCORE].median()
    return found.dropna()


def score_grades(cases: pd.DataFrame, grades: pd.DataFrame, seed: int) -> dict[str, dict[str, Estimate]]:
    """By model and metric, all on the scans that were graded."""
    cases = cases.loc[grades.index]
    scores, ratings = cases[SCORE].to_numpy(), cases[rater_columns(cases)].to_numpy().T
    predicted = grades[GRADE].to_numpy(float)
    errors, guess_errors = np.abs(predicted - scores), np.abs(grades[GUESS].to_numpy(float) - scores)

    def estimate(statistic: Callable[..., Array], data: object) -> Estimate:
        return by_participant(partial(statistic, data), cases["participant_id"].to_numpy(str), seed)

    found = {
        "ordinal": {
            "mae": estimate(weighted_mean, errors),
            "mae_gain": estimate(weighted_mean, guess_errors - errors),
            "weighted_kappa": estimate(weighted_kappa, [(predicted, scores)]),
        },
        BASELINE: {"mae": estimate(weighted_mean, guess_errors)},
    }
    if len(ratings) > 1:
        # A median is steadier than any one rater, so only agreement with single raters compares with theirs.
        with_each = [(predicted, rating) for rating in ratings]
        found["ordinal"]["weighted_kappa_raters"] = estimate(weighted_kappa, with_each)
        found[RATERS] = {"weighted_kappa_raters": estimate(weighted_kappa, list(combinations(ratings, 2)))}
    return found
