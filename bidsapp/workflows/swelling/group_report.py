"""The group page: the counterparts of the paper's Tables 2 to 6 and Figures 3 and 5, and the score itself."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np
import pandas as pd

from bidsapp.learning.metrics import Estimate, confusion
from bidsapp.learning.model_file import Model
from bidsapp.reports.methods import Step, with_steps
from bidsapp.reports.page import Answer, Figure, Page, Section, Table, show, show_interval
from bidsapp.workflows.swelling import SCORE, figures, methods
from bidsapp.workflows.swelling.figures import RATES
from bidsapp.workflows.swelling.grading import BASELINE, RATERS
from bidsapp.workflows.swelling.models import MONTE_CARLO_SPLITS, Validated
from bidsapp.workflows.swelling.scores import has_outcome, outcome_key
from bidsapp.workflows.swelling.settings import GRADE, MIN_CASES, Settings, read_settings, too_few

# By model and metric.
Performance = Mapping[str, Mapping[str, Estimate]]
THRESHOLDS = np.arange(1, 100) / 100
METRICS = {"auc": "AUC", **RATES}
GRADERS = {"ordinal": "The ordinal model", BASELINE: "Always the median grade", RATERS: "The raters"}
GRADE_METRICS = {
    "mae": "Mean absolute error",
    "weighted_kappa": "Kappa with the score",
    "weighted_kappa_raters": "Kappa with single raters",
}


def rates_by_threshold(predictions: pd.DataFrame, model: str) -> pd.DataFrame:
    counts = confusion(predictions["observed"].to_numpy(), predictions["probability"].to_numpy(), THRESHOLDS)
    return pd.DataFrame(
        {"model": model, "threshold": THRESHOLDS, **{name: getattr(counts, name) for name in RATES}}
    )


def class_sizes(participants: "pd.Series[str]", is_positive: "pd.Series[bool]") -> tuple[int, int]:
    return participants[is_positive].nunique(), participants[~is_positive].nunique()


def trained(
    cases: pd.DataFrame,
    model: Model,
    models: Sequence[Validated],
    performance: Performance,
    tables: Mapping[str, pd.DataFrame],
    is_fixed: bool,
) -> tuple[Answer, Page]:
    settings = read_settings(model)
    design = "the test set of the split column" if is_fixed else "cross-validation by participant"
    detail = (
        f"The saved {settings.learner} model predicts {model.description} from {', '.join(settings.cohort)}. "
        f"The figures come from {design}, with {_scans_and_children(cases)} in all."
    )
    curves = {each.label: (each.name, each.predictor.threshold) for each in models}
    scores: list[Table | Figure] = [
        Table(
            [
                {"Model": each.label, "Threshold": show(each.predictor.threshold, ".2f")}
                | {"Training AUC": show(each.performance["auc_training"].value, ".2f")}
                | _shown(each.performance)
                for each in models
            ],
            f"From {design}, with 95% intervals. Only the training AUC is in sample.",
        ),
        Table(
            [{"Model": each.label} | _shown(each.performance, "_monte_carlo") for each in models],
            f"Means of the test figures, and of their intervals' ends, over {MONTE_CARLO_SPLITS} random splits.",
        ),
        figures.rates_against_threshold(tables["thresholds"], curves),
    ]
    inference = [
        Table(tables["coefficients"].to_dict("records"), "Log odds per unit, with Wald intervals and p-values.")
    ]
    if "likelihood_ratios" in tables:
        caption = "Likelihood-ratio tests: a small p says that the other biomarkers add to the sulcal one."
        inference.append(Table(tables["likelihood_ratios"].to_dict("records"), caption))
    sections = [
        _biomarkers(cases, settings),
        Section("Performance", scores),
        *_grades(performance, tables["predictions"], settings),
        Section("Coefficients", inference),
    ]
    steps = [*_training_steps(cases, model, models, design), *_scoring_steps(tables["predictions"], performance)]
    answer = _answer("Out-of-sample", performance, detail, settings, settings.class_sizes)
    return answer, with_steps(Page(sections), steps)


def validated(
    cases: pd.DataFrame, model: Model, performance: Performance, tables: Mapping[str, pd.DataFrame]
) -> tuple[Answer, Page]:
    settings, predictions = read_settings(model), tables["predictions"]
    detail = f"A saved model of {model.description}, applied unchanged to {_scans_and_children(predictions)}."
    curves = {"The saved model": ("selected", next(iter(model.predictors.values())).threshold)}
    sections = [
        Section("Performance", [figures.rates_against_threshold(tables["thresholds"], curves)]),
        *_grades(performance, predictions, settings),
        _biomarkers(cases, settings),
    ]
    sizes = class_sizes(predictions["participant_id"], predictions["observed"] == 1)
    answer = _answer("Validation", performance, detail, settings, sizes)
    steps = [Step("Nothing was fitted.", [methods.TU]), *_scoring_steps(predictions, performance)]
    return answer, with_steps(Page(sections), steps)


def _scans_and_children(rows: pd.DataFrame) -> str:
    return f"{len(rows)} scans of {rows['participant_id'].nunique()} children"


def _training_steps(cases: pd.DataFrame, model: Model, models: Sequence[Validated], design: str) -> list[Step]:
    outcomes = list(dict.fromkeys(each.outcome.description for each in models))
    steps = methods.fitting_steps(outcomes, {each.kind: each.predictor.features for each in models})
    if cases["participant_id"].duplicated().any():
        steps.append(Step("In every fit and test, a child's scans together weigh as one case."))
    if read_settings(model).learner == "ordinal":
        steps.append(Step("The saved probability is not the logistic model's, but the proportional-odds model's."))
    validation = (
        f"Out-of-sample figures come from {design} and from {MONTE_CARLO_SPLITS} random splits of the children, "
        "with the threshold chosen again in every training set."
    )
    return [*steps, Step(validation)]


def _scoring_steps(predictions: pd.DataFrame, performance: Performance) -> list[Step]:
    has_repeats = bool(predictions["participant_id"].duplicated().any())
    steps = methods.interval_steps(performance["selected"], has_repeats)
    if BASELINE in performance:
        steps += methods.grading_steps(has_raters=RATERS in performance)
    return steps


def _biomarkers(cases: pd.DataFrame, settings: Settings) -> Section:
    labels, is_positive = cases[outcome_key(settings)].to_numpy(), has_outcome(cases, settings).to_numpy()
    return Section("Biomarkers", [figures.biomarkers_against_outcome(cases, labels, is_positive, settings)])


def _grades(performance: Performance, predictions: pd.DataFrame, settings: Settings) -> list[Section]:
    if BASELINE not in performance:
        return []
    rows = [
        {"Grader": label} | _shown(performance[name], metrics=GRADE_METRICS)
        for name, label in GRADERS.items()
        if name in performance
    ]
    gain = performance["ordinal"]["mae_gain"]
    verdict = (
        "better than" if gain.ci_low > 0 else "worse than" if gain.ci_high < 0 else "not clearly different from"
    )
    known = ", ".join(map(str, next(iter(settings.graders.values())).known_grades))
    text = (
        f"The model is {verdict} always guessing its training set's median: it saves {_interval(gain)} grades of "
        f"error. It can give only the grades that it was trained on ({known})."
    )
    caption = (
        "Out of sample, with 95% intervals. Kappa has quadratic weights. The last column sets the model's "
        "agreement with each rater beside their agreement with each other"
        + ("." if RATERS in performance else f"; it needs two or more {SCORE}_* columns.")
    )
    graded = predictions.dropna(subset=GRADE)
    chart = figures.grades_against_scores(graded[SCORE].to_numpy(), graded[GRADE].to_numpy())
    return [Section("The score itself", [text, Table(rows, caption), chart])]


def _answer(
    kind: str, performance: Performance, detail: str, settings: Settings, sizes: tuple[int, int] | None
) -> Answer:
    shown = _shown(performance["selected"])
    if BASELINE in performance:
        error, guess = (performance[name]["mae"].value for name in ("ordinal", BASELINE))
        detail += f" Its grade is off by {error:.2f} on average; always guessing the median is off by {guess:.2f}."
    if few := sizes and too_few(settings, sizes):
        detail += f" Only {few}, fewer than {MIN_CASES}: these figures are unreliable."
    headline = f"{kind} AUC {shown.pop('AUC')}"
    return Answer(headline, detail, "alert" if few else "neutral", list(shown.items()))


def _shown(
    performance: Mapping[str, Estimate], ending: str = "", metrics: Mapping[str, str] = METRICS
) -> dict[str, str]:
    return {label: _interval(performance.get(name + ending, Estimate(np.nan))) for name, label in metrics.items()}


def _interval(estimate: Estimate) -> str:
    return show_interval(*astuple(estimate))
