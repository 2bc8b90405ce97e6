"""Who the statistics count, and which columns make the training label."""

from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from bidsapp.datasets.tables import Row
from bidsapp.errors import DataError
from bidsapp.learning.logistic import Logistic
from bidsapp.learning.metrics import auc, auc_interval, call_rates, proportion
from bidsapp.reports.page import Figure
from bidsapp.workflows.swelling import SwellingOptions, figures, models
from bidsapp.workflows.swelling.scores import label_notes, labelled_cases
from bidsapp.workflows.swelling.settings import Outcome
from bidsapp.workflows.swelling.train import train, validate
from tests.swelling.cohorts import cohort, member

OPTIONS = SwellingOptions(features=("bpf", "sulcal_index"))
SPLIT = ["train"] * 21 + ["test"] * 21


@pytest.fixture(autouse=True)
def quick_studies(monkeypatch):
    monkeypatch.setattr(models, "MONTE_CARLO_SPLITS", 3)
    for name in ("rates_against_threshold", "biomarkers_against_outcome", "grades_against_scores"):
        monkeypatch.setattr(figures, name, lambda *_: Figure(b"", "image/svg+xml", ""))


def rescanned(children, counts):
    """Each child's one scan and score, repeated as that many sessions."""
    members = []
    for child, count in zip(children.members, np.resize(counts, len(children.members)), strict=True):
        cells, sessions = child.participant.row.cells, [str(number) for number in range(count)]
        rows = dict.fromkeys(sessions, Row(cells))
        members.append(member(child.participant.label, child.results[0].metrics, cells, sessions, rows))
    return replace(children, members=members)


def assert_same_tables(first, second, names):
    for name in names:
        pd.testing.assert_frame_equal(first.tables[name], second.tables[name], atol=1e-6, obj=name)


def test_repeat_scans_narrow_no_interval_and_lower_no_p_value():
    ratings = np.random.default_rng(0).integers(-1, 2, (2, 42)) + np.resize([3, 7, 5, 7, 6, 7, 4], 42)
    children = cohort(
        42, noise=2, split=SPLIT, bv_score_1=ratings[0].astype(str), bv_score_2=ratings[1].astype(str)
    )
    once, thrice = (train(rescanned(children, count), OPTIONS) for count in (1, 3))
    assert_same_tables(once, thrice, ["performance", "coefficients", "likelihood_ratios"])
    assert "126 scans of 42 children" in thrice.answer.detail
    assert "Obuchowski" in thrice.page.methods and "Obuchowski" not in once.page.methods
    assert_same_tables(*(validate(rescanned(children, n), once.model, OPTIONS) for n in (1, 3)), ["performance"])


def test_a_child_with_many_scans_weighs_as_one_in_the_model():
    children = cohort(42, noise=2, split=SPLIT)
    once, uneven = (train(rescanned(children, counts), OPTIONS) for counts in (1, [1, 12, 1, 1, 2]))
    assert_same_tables(once, uneven, ["coefficients", "likelihood_ratios"])


def test_weighted_logistic_regression_equals_statsmodels():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(80, 2)), rng.uniform(0.2, 1, 80)
    y = X[:, 0] + rng.logistic(size=80) > 0
    ours = Logistic(prior_sd=1e4).fit(X, y, weights)
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=weights).fit()
    assert [ours.intercept, *ours.coefficients] == pytest.approx(theirs.params, rel=1e-4)
    assert ours.covariance == pytest.approx(theirs.cov_params(), rel=1e-3)


def test_the_clustered_auc_interval_matches_the_spread_between_cohorts():
    rng, found = np.random.default_rng(0), []
    for _ in range(400):
        children = np.repeat(np.arange(60), rng.integers(1, 6, 60))
        severity = rng.normal(size=60)[children] + 0.3 * rng.normal(size=len(children))
        scores = severity + 2 * rng.normal(size=60)[children]
        estimate = auc_interval(severity > 0, scores, children)
        found.append((auc(severity > 0, scores), (estimate.ci_high - estimate.ci_low) / 2 / 1.96))
    values, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(values.std(), rel=0.1)


def test_separated_classes_and_rates_count_children():
    children, is_severe = np.repeat(np.arange(10), 3), np.arange(30) < 12
    assert auc_interval(is_severe, is_severe, children) == proportion(4, 4)
    sensitivity = call_rates(is_severe, np.arange(30) < 9, children)["sensitivity"]
    assert astuple(sensitivity) == pytest.approx(astuple(proportion(3, 4)))


def scored(**cells):
    one = replace(cohort(1), members=[member("x", {}, {f"bv_score{key}": text for key, text in cells.items()})])
    cases, _ = labelled_cases(one, Outcome(severe_score=7))
    return cases["bv_score"].item(), " ".join(label_notes(one, cases))


@pytest.mark.parametrize(
    "names", [("_1", "_2"), ("_a", "_b"), ("_rater1", "_reader_2"), ("_r1", "_rater_banda"), ("_smith", "_rb")]
)
def test_raters_give_their_median_whatever_their_summary_says(names):
    score, notes = scored(**dict(zip(names, "67", strict=True)), **{"": "3", "_mean": "1", "_followup": None})
    assert score == 6.5
    assert all(f"bv_score{name}" in notes for name in (*names, "_mean"))


@pytest.mark.parametrize("beside", [[""], ["_1", "_2"], ["_smith", "_jones"]])
@pytest.mark.parametrize(
    "name", ["_followup", "_follow_up", "_day2", "_24h", "_t2", "_rater1_repeat", "_consensus"]
)
def test_a_column_that_may_be_no_rater_is_refused_by_name(name, beside):
    with pytest.raises(DataError, match=f"participants.tsv.* whether bv_score{name} holds"):
        scored(**dict.fromkeys([name, *beside], "5"))


@pytest.mark.parametrize(("name", "beside"), [("_ward", [""]), ("_ward", ["_1", "_2"]), ("_median", [])])
def test_an_odd_or_lone_column_is_refused_too(name, beside):
    with pytest.raises(DataError, match=f"whether bv_score{name} holds"):
        scored(**dict.fromkeys([name, *beside], "5"))


def test_the_group_methods_name_only_what_was_fitted():
    alone = train(cohort(21), SwellingOptions(features=("bpf",))).page.methods
    both = train(cohort(21), OPTIONS).page.methods
    assert "likelihood ratios" in both and "likelihood ratios" not in alone
    assert "raters" not in both
