"""The group level on made-up biomarkers, with no image."""

import json
from dataclasses import replace
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from bidsapp.datasets.models import load_model
from bidsapp.datasets.tables import Row
from bidsapp.errors import DataError, UsageError
from bidsapp.learning.validation import stratified_folds
from bidsapp.reports.charts import Chart
from bidsapp.reports.page import Card, Figure, render
from bidsapp.workflows.contract import Cohort, Result
from bidsapp.workflows.swelling import SwellingOptions
from bidsapp.workflows.swelling.predict import columns, missing_inputs, used_inputs
from bidsapp.workflows.swelling.report import answer
from bidsapp.workflows.swelling.scores import labelled_cases
from bidsapp.workflows.swelling.settings import GRADE_COLUMNS, Outcome
from bidsapp.workflows.swelling.train import PAPER_FEATURES, train, validate
from tests.swelling.cohorts import OPTIONS, biomarkers, cohort, figure, member, prediction


@pytest.fixture(scope="module")
def study():
    return train(cohort(), OPTIONS)


@pytest.fixture(autouse=True)
def undrawn_charts(study, monkeypatch):
    """Drawing is half of a study's time, so only the shared one has real charts."""
    monkeypatch.setattr(Chart, "figure", lambda self, caption: Figure(b"", "image/svg+xml", caption))


def test_the_papers_six_models_are_validated_and_the_stable_one_is_saved(study):
    names = {f"score{cut}_{kind}" for cut in (7, 6.5, 6) for kind in ("all", "sulcal")}
    assert set(study.tables["performance"]["model"]) == {
        "selected",
        *names,
        "ordinal",
        "score7_stable",
        "median_grade",
    }
    assert study.model.predictors["all"].features == ["bpf", "sulcal_index"]
    terms = study.tables["coefficients"].query("model == 'score7_all'")
    assert "whitestripe_t1" in terms.to_numpy()
    table = study.tables["predictions"]
    assert len(table) == 60
    assert figure(study, "auc") == pytest.approx(roc_auc_score(table["bv_score"] >= 7, table["p_severe"]))
    assert figure(study, "sensitivity") == pytest.approx(table.loc[table["observed"] == 1, "severe"].mean())
    assert figure(study, "auc_monte_carlo") == pytest.approx(figure(study, "auc"), abs=0.04)
    assert figure(study, "auc") > 0.9
    assert "child" not in study.model.model_dump_json()


def test_a_child_without_a_t1w_trains_the_saved_model_but_not_the_papers():
    children = cohort(30)
    first, *others = children.members
    lacking = replace(first.results[0], metrics={**first.results[0].metrics, "whitestripe_t1": None})
    study = train(replace(children, members=[replace(first, results=[lacking]), *others]), OPTIONS)
    assert (len(study.tables["predictions"]), study.left_out) == (30, {})
    assert np.isfinite(figure(study, "auc", "score7_all"))


def test_the_group_report_opens(study, open_report, tmp_path):
    (tmp_path / "group.html").write_text(render("Group", [Card(study.answer)], study.page))
    page = open_report(tmp_path / "group.html")
    assert page.inner_text(".answer").startswith(f"Out-of-sample AUC {figure(study, 'auc'):.2f}")
    assert page.locator("img").count() == 3
    for model in ("ordinal", "median_grade"):
        assert f"{figure(study, 'mae', model):.2f} (" in page.inner_text("body")


def test_shuffled_scores_give_chance():
    options = SwellingOptions(features=("sulcal_index",))
    found = train(cohort(300, shuffled=True), options)
    assert [figure(found, "auc", name) for name in ("selected", "ordinal")] == pytest.approx([0.5, 0.5], abs=0.1)
    assert figure(found, "mae_gain") < 0.05


def test_a_fixed_split_keeps_the_test_set_out_of_the_model():
    split = ["train"] * 30 + ["Test"] * 30
    with_test, alone = train(cohort(split=split), OPTIONS), train(cohort(30), OPTIONS)
    assert with_test.model.predictors == alone.model.predictors
    assert with_test.model.settings == alone.model.settings
    assert with_test.trained_on == alone.trained_on
    assert with_test.tables["predictions"]["participant_id"].tolist() == [f"sub-child{n}" for n in range(30, 60)]


def test_complete_separation_gives_a_sensible_model_and_few_cases_are_flagged():
    found = train(cohort(14, noise=0.02), SwellingOptions(severe_score=6))
    random = np.random.default_rng(1)
    mild, severe = (prediction(found.model, biomarkers(score, random, 0)).metrics for score in (4, 8))
    assert (mild["severe"], severe["severe"]) == (False, True)
    assert 1e-6 < mild["p_severe"] < 0.1 < 0.9 < severe["p_severe"] < 1
    assert (
        "score of 6 or more"
        in answer(Result("sub-x", None, severe, details={"threshold": 0.5}), found.model).detail
    )
    assert "Only 8 severe cases" in found.answer.detail


@pytest.mark.parametrize(("probability", "start"), [(0.2, "No severe"), (0.7, "Borderline"), (0.9, "Severe")])
def test_a_likely_severe_case_is_never_called_safe(study, probability, start):
    metrics = {"p_severe": probability, "severe": probability >= 0.8}
    assert answer(Result("sub-x", None, metrics, details={"threshold": 0.8}), study.model).headline.startswith(
        start
    )


def test_an_interval_that_reaches_the_threshold_gives_no_reassurance(study):
    metrics = {"p_severe": 0.1, "p_severe_ci_low": 0.01, "p_severe_ci_high": 0.9, "severe": False}
    found = answer(Result("sub-x", None, metrics, details={"threshold": 0.8}), study.model)
    assert (found.headline.split(":")[0], found.tone) == ("Uncertain", "neutral")


def test_one_severe_case_still_gives_a_model():
    assert train(cohort(2), OPTIONS).tables["predictions"].empty
    assert train(cohort(3), OPTIONS).model.settings["class_sizes"] == [1, 2]


def test_one_class_is_an_error():
    with pytest.raises(DataError, match=r"0 of 1 cases have a bv_score of 7"):
        train(cohort(1), OPTIONS)


def test_scores_come_from_raters_and_sessions():
    metrics = biomarkers(5, np.random.default_rng(0))
    members = [
        member("raters", metrics, {"bv_score_a": "6", "bv_score_b": "7", "bv_score_c": None}),
        member("twice", metrics, {}, ["a", "b"], {"a": Row({"bv_score": "8"}), "b": Row({"bv_score": "3"})}),
        member("unclear", metrics, {"bv_score": "7"}, ["a", "b"]),
    ]
    cases, left_out = labelled_cases(Cohort(members, {}, False), Outcome(severe_score=7))
    assert cases["bv_score"].to_dict() == {"sub-raters": 6.5, "sub-twice_ses-a": 8, "sub-twice_ses-b": 3}
    assert set(left_out) == {"sub-unclear_ses-a", "sub-unclear_ses-b"}


def test_a_saved_model_is_validated_unchanged(study):
    fresh = cohort(seed=5)
    found = validate(fresh, study.model, OPTIONS)
    assert found.model is None
    expected = prediction(study.model, fresh.members[0].results[0].metrics).metrics
    assert found.tables["predictions"].iloc[0][list(expected)].to_dict() == expected
    assert figure(found, "mae") < 0.5 < figure(found, "mae", "median_grade")
    assert figure(found, "auc") > 0.9


def test_a_prediction_says_what_it_lacks_and_where_it_extrapolates(study):
    usual = biomarkers(6, np.random.default_rng(0), 0)
    assert prediction(study.model, usual).qc == "pass"
    assert "slice_thickness_mm 3" in prediction(study.model, usual | {"slice_thickness_mm": 3}).findings[0].text
    t2w_only = prediction(study.model, usual | {"whitestripe_t1": None})
    assert (t2w_only.qc, t2w_only.metrics) == ("pass", prediction(study.model, usual).metrics)
    t1w_only = prediction(study.model, usual | {"sulcal_index": None, "whitestripe_t2": None})
    assert (t1w_only.qc, t1w_only.metrics) == ("fail", {})


def test_the_papers_biomarkers_fall_back_on_the_sulcal_one_and_a_catalogue_is_told_so():
    study = train(cohort(), SwellingOptions(features=PAPER_FEATURES))
    found = prediction(study.model, biomarkers(6, np.random.default_rng(0), 0) | {"whitestripe_t1": None})
    assert found.metrics["p_severe"] == study.model.predictors["sulcal"].fit.predict_proba(np.array([[8.0]]))[0]
    t2w_only, t1w_only = Result("sub-x", None, {"sulcal_index": 5.0}), Result("sub-x", None, {"bpf": 0.99})
    assert (missing_inputs(t2w_only, study.model), used_inputs(t2w_only, study.model)) == ([], ["sulcal_index"])
    assert "sulcal_index" in missing_inputs(t1w_only, study.model)


def test_the_authors_model_gives_their_probability_no_call_and_nothing_outside_its_ranges():
    folder = Path(resources.files("bidsapp.workflows.swelling")) / "builtin"
    model = load_model("builtin:tu2022", "swelling", folder)
    case = {"bpf": 0.99, "whitestripe_t1": -5.0, "whitestripe_t2": 2.0, "hessian_median": 0.98}
    expected = expit(140.96 - 139.84 * 0.99 - 0.16 * 5 - 0.38 * 2 - 1.40 * 0.98)
    assert prediction(model, case).metrics == {"p_severe": pytest.approx(expected)} | dict.fromkeys(
        ["p_severe_ci_low", "p_severe_ci_high", "severe"]
    )
    assert prediction(model, case | {"hessian_median": 13.1}).metrics == {}
    assert {json.loads(path.read_text())["settings"]["severe_score"] for path in folder.iterdir()} == {6, 6.5, 7}


def test_grades_beat_the_training_folds_median(study):
    table = study.tables["predictions"]
    scores = table["bv_score"].to_numpy()
    assert table[list(GRADE_COLUMNS)].sum(axis=1).to_numpy() == pytest.approx(1)
    assert figure(study, "mae") == pytest.approx(np.abs(table["grade"] - scores).mean())
    folds = stratified_folds(table["participant_id"].to_numpy(str), scores >= 7, 10, 0)
    guessed = np.concatenate([np.abs(scores[test] - np.median(scores[rows])) for rows, test in folds])
    assert figure(study, "mae", "median_grade") == pytest.approx(guessed.mean())
    assert figure(study, "mae") < 0.5 * guessed.mean()


def test_the_model_and_the_raters_get_their_kappas():
    random, scores = np.random.default_rng(0), np.resize([3, 7, 5, 8, 6, 6, 4], 40)
    first, second = np.clip(scores + random.integers(-1, 2, (2, 40)), 1, 8)
    ratings = {"bv_score_a": first, "bv_score_b": second, "bv_score_median": (first + second) / 2}
    rated = cohort(40, **{name: values.astype(str) for name, values in ratings.items()})
    found = train(rated, SwellingOptions(features=("sulcal_index",)))
    expected = cohen_kappa_score(first, second, labels=range(1, 9), weights="quadratic")
    assert figure(found, "weighted_kappa_raters", "raters") == pytest.approx(expected)
    grades = found.tables["predictions"]["grade"].astype(int)
    expected = cohen_kappa_score([*grades, *grades], [*first, *second], labels=range(1, 9), weights="quadratic")
    assert figure(found, "weighted_kappa_raters", "ordinal") == pytest.approx(expected)


def test_a_child_gets_a_grade_and_an_interval_in_the_metrics_and_the_answer(study):
    result = prediction(study.model, biomarkers(7, np.random.default_rng(0), 0))
    assert list(result.metrics) == list(columns(study.model))
    assert result.metrics["grade"] == 7
    assert result.metrics["p_severe_ci_low"] < result.metrics["p_severe"] < result.metrics["p_severe_ci_high"]
    assert f"95% interval: {result.metrics['p_severe_ci_low']:.0%} to" in answer(result, study.model).detail
    mildest = prediction(study.model, biomarkers(1, np.random.default_rng(0), 0))
    assert answer(mildest, study.model).figures[0] == ("Predicted score", "3 or less of 8")


def test_the_interval_equals_statsmodels_in_a_large_cohort():
    large = cohort(500, noise=3)
    model = train(large, SwellingOptions(features=("Sulcal-Index",), severe_score=6)).model
    cases, _ = labelled_cases(large, Outcome(severe_score=6))
    fit = sm.Logit(cases["bv_score"] >= 6, sm.add_constant(cases["sulcal_index"])).fit(disp=False)
    found = prediction(model, {"sulcal_index": 13.0}).metrics
    expected = fit.get_prediction([[1, 13.0]]).conf_int()[0]
    assert (found["p_severe_ci_low"], found["p_severe_ci_high"]) == pytest.approx(expected, abs=2e-3)


def test_the_ordinal_learner_gives_the_saved_probability():
    found = train(cohort(40), SwellingOptions(learner="ordinal", severe_score=6, features=("bpf,whitestripe_t2",)))
    assert figure(found, "auc_monte_carlo") == figure(found, "auc_monte_carlo", "ordinal")
    metrics = prediction(found.model, biomarkers(5.5, np.random.default_rng(0), 0)).metrics
    assert metrics["p_severe"] == pytest.approx(sum(metrics[f"p_grade_{grade}"] for grade in (6, 7, 8)))


def deaths(yes="1", no="0", column="death"):
    return cohort(28, **{column: np.resize([no, yes, no, yes, no, no, no], 28).tolist()})


def death_options(column="death"):
    return SwellingOptions(outcome=column, features=("sulcal_index",))


def test_any_yes_or_no_column_can_be_the_outcome():
    found = train(deaths(), death_options())
    assert train(deaths("Yes", "FALSE"), death_options("Death")).model == found.model
    result = prediction(found.model, biomarkers(8, np.random.default_rng(0), 0))
    assert list(result.metrics) == ["p_death", "p_death_ci_low", "p_death_ci_high", "death"]
    assert result.metrics["death"] is True
    assert answer(result, found.model).headline.startswith("Probability of death")
    assert figure(validate(deaths("y", "n"), found.model, OPTIONS), "auc") == figure(found, "auc_training")
    assert "value for death" in validate(cohort(7), found.model, OPTIONS).answer.detail


@pytest.mark.parametrize(
    ("column", "name"),
    [("bpf", "outcome_bpf"), ("qc", "outcome_qc"), ("observed", "outcome_observed"), ("died_(48h)", "died_48h")],
)
def test_an_outcomes_name_overwrites_no_column(column, name):
    found = train(deaths(column=column), death_options(column))
    assert found.model.outcome == name
    assert found.tables["predictions"].columns.is_unique
    assert figure(found, "auc") > 0.85


@pytest.mark.parametrize(("yes", "no"), [("2", "1"), ("dead", "alive"), ("1", "0.5")])
def test_an_ambiguous_outcome_is_refused_with_its_file_column_and_values(yes, no):
    with pytest.raises(DataError, match=rf"participants.tsv, line .*: death must be .* holds '{no}', '{yes}'"):
        train(deaths(yes, no), death_options())


def test_options_that_cannot_be_met_are_refused(study):
    with pytest.raises(DataError, match=r"--outcome deth: .* they have bv_score, death"):
        train(deaths(), death_options("deth"))
    with pytest.raises(UsageError, match="--learner ordinal"):
        train(deaths(), SwellingOptions(outcome="death", learner="ordinal"))
    with pytest.raises(UsageError, match="the model predicts a brain volume score"):
        validate(deaths(), study.model, death_options())
    with pytest.raises(DataError, match="every scan lacks one of csf_ml"):
        train(deaths(), SwellingOptions(features=("bpf", "csf_ml")))


def test_a_childs_outcome_goes_with_the_first_scan_in_time():
    metrics = biomarkers(5, np.random.default_rng(0))
    times = {"a": Row({"acq_time": "2020-01-03"}), "b": Row({"acq_time": "2020-01-01"})}
    members = [member("x", metrics, {"death": "no"}, "ab", times), member("y", metrics, {"death": "no"}, "ab")]
    cases, left_out = labelled_cases(Cohort(members, {}, False), Outcome(outcome_column="death"))
    assert cases.index.tolist() == ["sub-x_ses-b"]
    assert "acq_time" in left_out["sub-y_ses-a"]
