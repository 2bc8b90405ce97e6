"""The group's report, with the counterparts of Tables 1 and 2 of Shen et al. 2005."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace

import pandas as pd

from bidsapp.fate.arms import headline_figures
from bidsapp.fate.coefficients import coefficient_section
from bidsapp.fate.covariates import covariates_of
from bidsapp.fate.honesty import covariate_table
from bidsapp.fate.names import FINAL
from bidsapp.reports.methods import Step, steps_of_scans, with_steps
from bidsapp.reports.page import Answer, Figure, Page, Section, Table, show, show_interval
from bidsapp.workflows.contract import Study
from bidsapp.workflows.rodent import TYPE_NAMES, group_charts, methods
from bidsapp.workflows.rodent.predict import table_minutes
from bidsapp.workflows.rodent.samples import Herd
from bidsapp.workflows.rodent.scoring import REGIONS, RISK_METRICS
from bidsapp.workflows.rodent.validation import Validation
from bidsapp.workflows.rodent.wording import (
    FEATURE_LABELS,
    LEARNER_LABELS,
    SHOWN_PER_STORED,
    features_label,
    model_label,
)

ROC_LABELS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auc": "AUC",
    "pai": "Partial area index",
    "threshold": "Operating point",
}
HEADLINES = {"dice": "Dice", "volume_r": "r with the outcome", "histology_r": "r with histology"}
# Metrics with their labels and formats.
SCORES = {"dice": ("Dice", ".3f"), "auc": ("AUC", ".3f"), "brier": ("Brier score", ".3f")}
VOLUME_SCORES = {
    "volume_error_percent": ("Median volume error (%)", "+.0f"),
    "interval_coverage": ("Inside the 90% interval", ".0%"),
}
VOLUME_NOTE = (
    "Against the outcome on MRI, out of sample, with 95% intervals. The paper's tables give the volume over their "
    "operating point; the calibrated learners give the sum of their risks."
)
PERCENT_NOTE = "Mean ± SD over animals, in percent; p is from paired t-tests, not corrected for their number."


def no_study(herd: Herd, reason: str) -> Study:
    return Study(
        Answer("No model", f"{reason} The report lists who was left out."),
        Page(_cautions(herd)),
        left_out=herd.left_out,
    )


def write_up(validation: Validation, arms: tuple[Mapping[str, pd.DataFrame], Section] | None) -> Study:
    when = f"at {validation.minutes} minutes"
    by_type = {
        rate + region: f"{label}, {region.strip('_')}"
        for region in REGIONS[1:]
        for rate, label in ROC_LABELS.items()
    }
    risks = {metric: name.capitalize() for metric, name in zip(RISK_METRICS, TYPE_NAMES.values(), strict=True)}
    tables = [*group_charts.profile_charts(validation), *group_charts.joint_charts(validation)]
    sections = [
        *_cautions(validation.herd),
        *([arms[1]] if arms else []),
        Section(f"Prediction {when}", _prediction(validation)),
        Section("Volumes and risks", _honesty(validation)),
        *_coefficients(validation),
        Section(
            f"The paper's tables {when}",
            [
                _measures(validation, ROC_LABELS | {"dice": "Dice"}, PERCENT_NOTE),
                group_charts.roc_chart(validation),
            ],
        ),
        Section(
            "The paper's tables by tissue type",
            [
                _measures(validation, risks, "The mean probability of infarction, in percent."),
                _measures(validation, by_type, PERCENT_NOTE),
            ],
        ),
        Section("Prediction at each time", [_times(validation)]),
        *([Section("Probability tables", [*tables, *_risk_levels(validation)])] if tables else []),
    ]
    answer, saved = _answer(validation), validation.tables() | dict(arms[0] if arms else {})
    if "arms" in saved:
        answer = replace(answer, figures=[*headline_figures(saved["arms"], "mm³"), *answer.figures])
    return Study(
        answer,
        with_steps(Page(sections), _steps(validation)),
        tables=saved,
        left_out=validation.herd.left_out,
        images=validation.maps(),
    )


def _steps(validation: Validation) -> list[Step]:
    """List what was done to the scans, how their outcomes were found, and how the model was made or applied."""
    results = [sample.result for sample in validation.herd.samples]
    options = validation.options
    steps = methods.imaging_steps(results)
    outline = Step("The outcome was a later outline, on the early scan's grid.")
    core = Step(f"The outcome was the core at {options.outcome_minutes:g} minutes, aligned to the early scan.")
    steps += steps_of_scans([[outline if FINAL in result.images else core] for result in results])
    steps += methods.prediction_steps([validation.predictors[validation.selected]])
    if not validation.is_trained:
        return [*steps, Step("It was applied unchanged; nothing was fitted.")]
    scored = {name.rpartition("_")[0] for name in validation.contenders}
    if scored >= methods.LEARNERS.keys():
        steps.append(
            Step("The table, logistic regression and boosting competed by their Brier score in training.")
        )
    if options.add_to:
        steps.append(Step("These animals' counts were added to those of a saved model."))
    if options.exclude_edge_mm:
        steps.append(
            Step(f"Voxels within {options.exclude_edge_mm:g} mm of the infarct's edge were not trained on.")
        )
    return [*steps, Step(f"Out-of-sample figures come from {validation.design}.")]


def _answer(validation: Validation) -> Answer:
    name, herd = validation.selected, validation.herd
    estimates, count = validation.estimates[name], len(validation.scored[name])
    source = f"{features_label(validation.table)} at {validation.minutes} minutes"
    return Answer(
        f"AUC {show_interval(*astuple(estimates['auc']))} from {source}",
        f"The mean of {count} animals with {herd.occlusion} occlusion, by {validation.design}."
        + f" Read the cautions about {len(herd.flags)} of the cohort." * bool(herd.flags),
        "alert" if herd.flags else "neutral",
        [(label, show(estimates[metric].value, ".2f")) for metric, label in HEADLINES.items()],
    )


def _prediction(validation: Validation) -> list[str | Table | Figure]:
    if validation.selected == validation.table:
        saved = "The model has only the paper's tables here, and gives no intervals: those need more animals."
    else:
        learner = LEARNER_LABELS[validation.predictors[validation.selected].fit.kind].lower()
        saved = f"The saved learner is the {learner} model."
        if validation.is_trained:
            saved += (
                " “Selected” scores the procedure that led to it, with each choice made without the tested animal."
            )
    rows = [{"Model": model_label(name)} | _shown(validation, name, SCORES) for name in validation.contenders]
    caption = "Means over animals, out of sample, with 95% intervals. A lower Brier score is better."
    return [saved, Table(rows, caption), *group_charts.example_maps(validation)]


def _honesty(validation: Validation) -> list[Table | Figure]:
    rows = [
        {"Model": model_label(name)} | _shown(validation, name, VOLUME_SCORES) for name in validation.contenders
    ]
    predictor = validation.predictors[validation.selected]
    return [
        Table(rows, VOLUME_NOTE),
        group_charts.volume_chart(validation),
        *group_charts.honesty_charts(validation),
        *([covariate_table(predictor.calibrations[0])] if covariates_of(predictor) else []),
    ]


def _coefficients(validation: Validation) -> list[Section]:
    if validation.minutes not in validation.coefficients:
        return []
    labels = {name: name.upper() for name in FEATURE_LABELS}
    return [coefficient_section(validation.coefficients[validation.minutes], labels, "The logistic model")]


def _shown(validation: Validation, name: str, metrics: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    found = validation.estimates[name]
    return {
        label: show_interval(found[metric].value, found[metric].ci_low, found[metric].ci_high, pattern)
        for metric, (label, pattern) in metrics.items()
    }


def _cautions(herd: Herd) -> list[Section]:
    rows = [{"Animal": animal, "Caution": text} for animal, text in herd.flags.items()]
    return [Section("Cautions", [Table(rows)])] if rows else []


def _measures(validation: Validation, labels: Mapping[str, str], caption: str) -> Table:
    tests = validation.comparisons[validation.comparisons["model"] == validation.table]
    p_values = tests.set_index(["against", "metric"])["p"]
    rows = []
    for metric, label in labels.items():
        row = {"Measure": label}
        for name in validation.rivals:
            row[features_label(name)] = _mean_and_spread(100 * validation.rows_of(name)[metric])
        for name in (name for name in tests["against"].unique() if name in validation.rivals):
            row[f"p against {features_label(name)}"] = show(p_values.get((name, metric)), ".2g")
        rows.append(row)
    return Table(rows, caption)


def _mean_and_spread(values: pd.Series) -> str:
    return show(values.mean(), ".1f") + (f" ± {values.std():.1f}" if values.count() > 1 else "")


def _times(validation: Validation) -> Table:
    rows = [
        {"Minutes": table_minutes(name), "Model": model_label(name), "Animals": len(animals)}
        | _shown(validation, name, {metric: (label, ".2f") for metric, label in HEADLINES.items()})
        for name, animals in validation.scored.items()
        if name in validation.predictors
    ]
    return Table(rows, "The saved models, out of sample, with 95% intervals.")


def _risk_levels(validation: Validation) -> Sequence[Table]:
    rows = [
        {"Minutes": minutes, "Feature": FEATURE_LABELS[feature]}
        | {
            "At 50% risk": show(SHOWN_PER_STORED[feature] * half, ".3g"),
            "At 90% risk": show(SHOWN_PER_STORED[feature] * most, ".3g"),
        }
        for minutes, feature, half, most in validation.risk_levels().itertuples(index=False)
    ]
    return [Table(rows, "n/a: the risk does not reach that level.")] if rows else []
