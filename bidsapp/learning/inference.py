"""Tests and intervals for logistic models whose cases are independent, or weighted to count as such."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from bidsapp.learning.learner import Array
from bidsapp.learning.logistic import Logistic, LogisticFit, log_likelihood
from bidsapp.learning.metrics import Z_95, ratio

# The likelihood has a limit even where the coefficients have none, and this prior lets a fit reach it.
FLAT_PRIOR_SD = 1e4


def coefficient_table(fit: LogisticFit, features: Sequence[str]) -> pd.DataFrame:
    """Wald intervals and p-values."""
    estimates, errors = np.array([fit.intercept, *fit.coefficients]), np.sqrt(np.diag(fit.covariance or []))
    return pd.DataFrame(
        {
            "term": ["intercept", *features],
            "estimate": estimates,
            "standard_error": errors,
            "ci_low": estimates - Z_95 * errors,
            "ci_high": estimates + Z_95 * errors,
            "p": 2 * stats.norm.sf(np.abs(ratio(estimates, errors))),
        }
    )


def likelihood_ratio_test(
    features: Array, outcomes: Array, kept: Sequence[int], sample_weight: Array | None = None
) -> dict[str, float]:
    """All the features against only the `kept` columns, each fitted by maximum likelihood."""
    likelihoods, ranks = [], []
    for columns in (features, features[:, kept]):
        fit = Logistic(prior_sd=FLAT_PRIOR_SD).fit(columns, outcomes, sample_weight)
        likelihoods.append(log_likelihood(fit.intercept + columns @ fit.coefficients, outcomes, sample_weight))
        ranks.append(int(np.linalg.matrix_rank(columns - columns.mean(axis=0))))
    statistic, degrees = max(2 * (likelihoods[0] - likelihoods[1]), 0), ranks[0] - ranks[1]
    return {"chi_square": statistic, "degrees_of_freedom": degrees, "p": float(stats.chi2.sf(statistic, degrees))}
