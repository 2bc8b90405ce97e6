"""The group report: how well the models predict, whether their risks are honest, and how they were trained."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bidsapp.fate.coefficients import coefficient_section
from bidsapp.fate.honesty import bland_altman_figure, covariate_table, reliability_figure
from bidsapp.fate.names import BRAIN, FINAL
from bidsapp.fate.risk import risk_figure, risk_images
from bidsapp.fate.scores import quartiles
from bidsapp.imaging.image import voxel_map
from bidsapp.imaging.masks import slices_with
from bidsapp.learning.boosting import BoostingFit
from bidsapp.learning.model_file import Model, Predictor
from bidsapp.reports.mosaic import mosaic
from bidsapp.reports.page import Answer, Figure, Page, Section, Table, show, show_interval
from bidsapp.workflows.stroke import CORE, FEATURES, group_figures, methods
from bidsapp.workflows.stroke.evaluation import MODELS, Scored, Trial
from bidsapp.workflows.stroke.patients import Voxels
from bidsapp.workflows.stroke.predict import PAPER, UNCALIBRATED, infarct_predictor
from bidsapp.workflows.stroke.procedure import SELECTED
from bidsapp.workflows.stroke.report import LABELS, background, outlines, perfusion_figure

HEADINGS = {"auc": "AUC", "auc_r": "AUC_R", "auc_s": "AUC_S", "auc_0": "AUC_0", "dice": "Dice"}
HONESTY_COLUMNS = {
    "brier": ("Brier score", ".4f"),
    "volume_error_percent": ("Volume error (%)", "+.0f"),
    "interval_coverage": ("Inside the 90% interval", ".0%"),
}
PAPER_MODELS = ("M_C", PAPER, "M_P")
SHOWN_FEATURES = 6
Tables = Mapping[str, pd.DataFrame]
Blocks = list[str | Table | Figure]


def answer(tables: Tables) -> Answer:
    medians = tables["performance"].set_index(["model", "metric"])["value"]
    own, covered = medians[SELECTED], _rows(tables, SELECTED)["interval_coverage"].dropna()
    paper = f"the paper's model {medians[PAPER, 'dice']:.2f}" if PAPER in medians else ""
    return Answer(
        f"Out-of-sample Dice {own['dice']:.2f} on {len(tables['predictions'])} patients",
        f"The clinical thresholds reach {medians['thresholds', 'dice']:.2f}{paper and f', and {paper}'}. "
        f"The predicted volume is off by a median of {own['volume_error_ml']:+.0f} mL"
        + (f", and its 90% interval holds {covered.sum():.0f} of {len(covered)}." if len(covered) else "."),
        figures=[(heading, show(own.get(name), ".2f")) for name, heading in HEADINGS.items()],
    )


def assessment_page(tables: Tables, patients: Sequence[Scored], names: Sequence[str], seed: int) -> Page:
    models = patients[0].trial.predictors
    regional = group_figures.regional_figure(
        tables["scores"], [m for m in (SELECTED, *PAPER_MODELS) if m in models]
    )
    reliability = {model: [each.reliability[model] for each in patients] for model in patients[0].reliability}
    sections = [
        Section("Performance", _performance(tables, is_trained=len(models) > 2)),
        Section("Calibration", [reliability_figure(reliability, seed), _calibration_table(tables), regional]),
        Section("Volumes", _volumes(tables)),
    ]
    trials = [each.trial for each in patients if not each.trial.set_aside]
    ranked = tables["predictions"]["dice"].fillna(0).to_numpy().argsort()
    examples = {ranked[0]: "the lowest Dice", ranked[len(ranked) // 2]: "the median Dice"}
    for number, rank in reversed(examples.items()):
        sections.append(Section(f"{trials[number].result.stem}, with {rank}", _example(trials[number], names)))
    return Page(sections, *methods.describe([each.trial.result for each in patients]))


def training_page(assessment: Page, model: Model, tables: Tables, has_test_set: bool, seed: int) -> Page:
    fraction = model.settings["mismatch_fraction"]
    assert isinstance(fraction, float)
    is_swept = tables["sweep"]["fraction"].nunique() > 1
    sampling = f"It takes {fraction:.0%} of its surviving voxels from the mismatch. " if is_swept else ""
    paper: Blocks = [
        f"{sampling}It was {UNCALIBRATED}.",
        *coefficient_section(tables["coefficients"], LABELS).blocks,
    ]
    if tables["sweep"]["auc_0"].notna().any():
        paper.append(group_figures.sweep_figure(tables["sweep"], fraction))
    training = [
        Section(
            "The saved model", _saved_model(model, None if has_test_set else tables["predictions"]["learner"])
        ),
        Section("The paper's model", [*paper, group_figures.imbalance_figure(seed)]),
    ]
    place = [section.title for section in assessment.sections].index("Volumes") + 1
    return replace(assessment, sections=[*assessment.sections[:place], *training, *assessment.sections[place:]])


def _rows(tables: Tables, model: str) -> pd.DataFrame:
    return tables["scores"][tables["scores"]["model"] == model]


def _performance(tables: Tables, is_trained: bool) -> Blocks:
    rows = [
        {"Model": model, **{heading: show_interval(*quartiles(rows[name])) for name, heading in HEADINGS.items()}}
        for model, rows in tables["scores"].groupby("model", sort=False)
    ]
    meanings = MODELS if is_trained else MODELS | {SELECTED: "the saved model"}
    return [
        Table(rows, "Medians and quartiles over patients"),
        "AUC_R sets the final infarct against the mismatch that survived, AUC_S against all other surviving "
        "tissue, and AUC_0 is their mean. The plain AUC is dominated by tissue that was never at risk.",
        Table([{"Model": row["Model"], "What it is": meanings[str(row["Model"])]} for row in rows]),
    ]


def _calibration_table(tables: Tables) -> Table:
    shown: dict[str, dict[str, str]] = {}
    for model, metric, value, low, high in tables["performance"].itertuples(index=False):
        if metric in HONESTY_COLUMNS:
            heading, pattern = HONESTY_COLUMNS[metric]
            shown.setdefault(model, {})[heading] = show_interval(value, low, high, pattern)
    rows = [
        {"Model": model} | {heading: cells.get(heading) for heading, _ in HONESTY_COLUMNS.values()}
        for model, cells in shown.items()
    ]
    return Table(rows, "With 95% intervals. The Brier score is the risks' mean squared error, so lower is better")


def _volumes(tables: Tables) -> Blocks:
    columns = ["predicted_infarct_ml", "predicted_infarct_low_ml", "predicted_infarct_high_ml", "final_infarct_ml"]
    predicted, low, high, observed = _rows(tables, SELECTED)[columns].to_numpy(float).T
    rows = [
        {
            "Model": model,
            "Predicted − measured (mL)": show_interval(median, lower, upper, "+.0f"),
            "Wilcoxon p": show(p, ".2g"),
        }
        for model, against, median, lower, upper, p in tables["volumes"].itertuples(index=False)
        if against == "measured"
    ]
    models = [model for model in (SELECTED, PAPER, "thresholds") if len(_rows(tables, model))]
    return [
        bland_altman_figure(predicted, low, high, observed, "mL"),
        group_figures.volume_figure(tables["scores"], models),
        Table(rows, "Medians and quartiles over patients"),
    ]


def _saved_model(model: Model, fold_winners: pd.Series | None) -> Blocks:
    """`fold_winners` has the learner behind each patient's prediction, if there were folds."""
    predictor, learner = infarct_predictor(model), model.settings["learner"]
    reason = "which had the lower Brier score on held-out patients"
    if model.settings["learner_named"]:
        reason = "as --learner asked"
    elif fold_winners is not None:
        agreeing = f"{(fold_winners == learner).sum()} of the {len(fold_winners)} patients"
        reason += f". It was also the choice in the training folds of {agreeing}"
    blocks: Blocks = [
        f"The learner is {learner}, {reason}. Its risks are calibrated, and its mask takes those of "
        f"{predictor.threshold:.0%} or more."
    ]
    if predictor.calibrations[0].covariates:
        blocks.append(covariate_table(predictor.calibrations[0]))
    return blocks + _importances(predictor)


def _importances(predictor: Predictor) -> Blocks:
    if not isinstance(predictor.fit, BoostingFit):
        return []
    shares = predictor.fit.importances
    row = {predictor.features[each]: f"{shares[each]:.0%}" for each in np.argsort(shares)[::-1][:SHOWN_FEATURES]}
    return [Table([row], "The features that the trees gained most from. Similar ones stand in for each other")]


def _example(trial: Trial, names: Sequence[str]) -> list[Figure]:
    """The paper's Figure 5: the acute maps, and each model's risk under the final outline."""
    images = dict(trial.result.images)
    result = replace(trial.result, images=images)
    within, drawn = slices_with(images[BRAIN], images[FINAL]), outlines(images, CORE, FINAL)
    figures = [mosaic(background(images), "The acute DWI.", within=within, outlines=drawn, count=6)]
    if FEATURES["mtt"] in images:
        figures.append(perfusion_figure(result, images, "mtt", within=within, outlines=drawn))
    voxels = Voxels.of(result, names)
    forecasts = trial.forecasts(voxels)
    for model in [each for each in (SELECTED, *PAPER_MODELS) if each in forecasts]:
        risk = risk_images(voxel_map(forecasts[model].risks, voxels.mask), forecasts[model].threshold)
        caption = f"Out-of-sample risk from {model} (the paper's Figure 5)."
        figures.append(risk_figure(background(images), risk, images[FINAL], caption, within=within, count=6))
    return figures
