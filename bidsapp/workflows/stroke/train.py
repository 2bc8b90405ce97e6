"""The group step: sample each patient, train and choose inside the folds, and score everything out of sample."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bidsapp.errors import DataError
from bidsapp.fate.arms import compare_arms, headline_figures
from bidsapp.fate.contest import Participants
from bidsapp.fate.covariates import covariate_obstacles, covariates_of, values_for
from bidsapp.fate.names import RISK
from bidsapp.learning.model_file import Model, Span
from bidsapp.learning.validation import performance_table
from bidsapp.reports.methods import with_steps
from bidsapp.reports.page import Answer
from bidsapp.workflows.arms import Arms, split_arms
from bidsapp.workflows.contract import Cohort, Result, Study
from bidsapp.workflows.split import held_out_participants
from bidsapp.workflows.stroke import StrokeOptions, group_report
from bidsapp.workflows.stroke.evaluation import Scored, Trial, compare_volumes, score_patient, summarise
from bidsapp.workflows.stroke.group_methods import SAVED_MODEL, WHOLE_INFARCT, training_steps
from bidsapp.workflows.stroke.location_report import with_frequency_map
from bidsapp.workflows.stroke.patients import Patient, choose_features, too_small, with_features, with_outcomes
from bidsapp.workflows.stroke.predict import OUTCOME, PAPER, infarct_predictor, maps_of, sources
from bidsapp.workflows.stroke.procedure import SELECTED, Procedure

# One to test, one to choose and calibrate on, and one to train on.
MIN_PATIENTS = 3
RANGE_METRICS = ("core_ml", "slice_thickness_mm", "pixel_mm", "noise_ratio")
# Each thread holds a patient's images, and more of them would mostly wait for the interpreter.
MAX_THREADS = 4
NOTABLE_UNREACHABLE_SHARE = 0.1
NOTHING_TO_LEARN = "none of its final infarct lies in measured tissue, clear of the excluded edge"


def train(cohort: Cohort, options: StrokeOptions) -> Study:
    return with_frequency_map(_train(cohort, options), cohort)


def validate(cohort: Cohort, model: Model, options: StrokeOptions) -> Study:
    return with_frequency_map(_validate(cohort, model, options), cohort)


def _train(cohort: Cohort, options: StrokeOptions) -> Study:
    """Train on the controls, and score on a `split` column's test set or else by cross-validation."""
    arms = split_arms(cohort.members, options)
    names = choose_features(with_outcomes(arms.controls)[0], options)
    if not names:
        raise DataError("no map is shared by most of the cohort; choose some with --features")
    controls, treated, left_out = _usable(arms, names)
    training, test = _split(controls, options)
    with _threads(options) as pool:
        patients = list(pool.map(partial(Patient.draw, names=names, options=options), training))
        untaught = {
            p.result.stem: too_small(p.result, options) or NOTHING_TO_LEARN for p in patients if not p.can_teach
        }
        if (count := len(patients) - len(untaught)) < MIN_PATIENTS:
            detail = f"Training needs {MIN_PATIENTS} patients with a final infarct and the features, not {count}."
            return Study(Answer("No model", detail), left_out=left_out | untaught)
        procedure = Procedure(patients, names, options, pool.map)
        folds = _folds(procedure, test)
        procedure.prepare([procedure.everyone, *(others for _, others in folds)])
        trials = [
            Trial(result, procedure.predictors(others), arms.control, too_small(result, options))
            for result, others in folds
        ]
        saved = {SELECTED: procedure.predictors(procedure.everyone)[SELECTED]}
        trials += [Trial(result, saved, _arm(arms, result)) for result in treated]
        study = _assess(trials, names, arms.control, options, pool)
    model = _model(cohort, procedure, study.tables["performance"], options)
    scored = [others for result, others in folds if not too_small(result, options)]
    tables = {**study.tables, **_training_tables(procedure, study.tables["predictions"], scored)}
    page = group_report.training_page(study.page, model, tables, bool(test), options.random_seed)
    design = f"The figures are the test set's, after training on {len(training)} other patients"
    left_out |= {stem: f"{reason}, so it is not trained on" for stem, reason in untaught.items()}
    return replace(
        study,
        page=with_steps(page, training_steps(procedure, options, bool(test))),
        model=model,
        tables=tables,
        left_out=left_out | dict(study.left_out),
        trained_on=[result.stem for result in training],
        notes=(design, *study.notes) if test else study.notes,
    )


def _validate(cohort: Cohort, model: Model, options: StrokeOptions) -> Study:
    arms, names, predictor = split_arms(cohort.members, options), maps_of(model), infarct_predictor(model)
    controls, treated, left_out = _usable(arms, names)
    reasons = {result.stem: reason for result in controls if (reason := too_small(result, options))}
    if len(reasons) == len(controls):
        detail = f"No patient has both a final infarct and {', '.join(names)}."
        return Study(Answer("Nothing to validate on", detail), left_out=left_out | reasons)
    predictors = {SELECTED: predictor} | ({PAPER: model.predictors[PAPER]} if PAPER in model.predictors else {})
    trials = [Trial(result, predictors, arms.control, reasons.get(result.stem)) for result in controls]
    trials += [Trial(result, {SELECTED: predictor}, _arm(arms, result)) for result in treated]
    with _threads(options) as pool:
        study = _assess(trials, names, arms.control, options, pool)
    page = with_steps(study.page, [SAVED_MODEL, WHOLE_INFARCT])
    return replace(study, page=page, left_out=left_out | dict(study.left_out))


def _threads(options: StrokeOptions) -> Executor:
    return ThreadPoolExecutor(min(options.nprocs or 1, MAX_THREADS))


def _usable(arms: Arms, names: Sequence[str]) -> tuple[list[Result], list[Result], dict[str, str]]:
    """The controls and the treated who have an outcome and the features, and why the others are left out."""
    sides, left_out = [], dict(arms.left_out)
    for members in (arms.controls, arms.treated):
        results, without = with_outcomes(members)
        results, lacking = with_features(results, names)
        sides.append(results)
        left_out |= without | lacking
    return sides[0], sides[1], left_out


def _split(controls: Sequence[Result], options: StrokeOptions) -> tuple[list[Result], list[Result]]:
    """Return the training set and the test set, which is empty without a `split` column."""
    held_out = held_out_participants(controls)
    training = [result for result in controls if result.participant_id not in held_out]
    test = [result for result in controls if result.participant_id in held_out]
    if test and all(too_small(result, options) for result in test):
        raise DataError(
            f"nobody in the split column's test set has a final infarct of {options.min_final_ml:g} mL"
        )
    return training, test


def _folds(procedure: Procedure, test: Sequence[Result]) -> list[tuple[Result, Participants]]:
    """Pair each patient who is scored with those whom their models are trained on."""
    if test:
        return [(result, procedure.everyone) for result in test]
    return [(each.result, procedure.training_sets[number]) for number, each in enumerate(procedure.patients)]


def _arm(arms: Arms, result: Result) -> str:
    return arms.names[result.participant_id]


def _assess(
    trials: Sequence[Trial], names: Sequence[str], control: str, options: StrokeOptions, pool: Executor
) -> Study:
    """The model is scored on the controls alone, who are everyone unless there are arms."""
    everyone = list(pool.map(partial(score_patient, names=names), trials))
    controls = [each for each in everyone if each.trial.arm == control]
    tables = _score_tables(controls, options.random_seed)
    answer = group_report.answer(tables)
    page = group_report.assessment_page(tables, controls, names, options.random_seed)
    if control:
        compared, section = compare_arms((row for each in everyone for row in each.fates), control, "mL")
        tables, page = tables | compared, replace(page, sections=[section, *page.sections])
        if compared:
            answer = replace(answer, figures=[*headline_figures(compared["arms"], "mL"), *answer.figures])
    set_aside = {
        trial.result.stem: f"{trial.set_aside}, so it counts only for calibration and volumes"
        for trial in trials
        if trial.set_aside
    }
    maps = ((each.trial.result.stem, RISK, each.risk_map) for each in everyone)
    notes = (*_unreachable_notes(everyone), *_covariate_notes(trials))
    return Study(answer, page, tables=tables, left_out=set_aside, images=maps, notes=notes)


def _unreachable_notes(everyone: Sequence[Scored]) -> list[str]:
    """Name those with much of their infarct where the model gives no risk."""
    named = [
        f"{each.trial.result.stem} ({each.unreachable_share:.0%})"
        for each in everyone
        if each.unreachable_share > NOTABLE_UNREACHABLE_SHARE
    ]
    text = "Infarct outside the perfusion slab or the brain mask counts as missed"
    return [f"{text}: {', '.join(named)}"] if named else []


def _covariate_notes(trials: Sequence[Trial]) -> tuple[str, ...]:
    """Who was predicted without the covariates, and why."""
    stems: dict[str, list[str]] = {}
    for trial in trials:
        predictor = trial.predictors[SELECTED]
        for obstacle in covariate_obstacles(predictor, values_for(predictor, trial.result.cells)):
            stems.setdefault(obstacle, []).append(trial.result.stem)
    return tuple(f"Predicted without covariates, since {why}: {', '.join(who)}" for why, who in stems.items())


def _score_tables(controls: Sequence[Scored], seed: int) -> dict[str, pd.DataFrame]:
    scores = pd.DataFrame(row for each in controls for row in each.rows)
    predictions = []
    for each in (each for each in controls if not each.trial.set_aside):
        rows = {row["model"]: row for row in each.rows}
        predictions.append(rows[SELECTED] | {"paper_infarct_ml": rows.get(PAPER, {}).get("predicted_infarct_ml")})
    return {
        "predictions": pd.DataFrame(predictions).drop(columns="model"),
        "performance": performance_table(summarise(scores, seed)),
        "scores": scores,
        "volumes": compare_volumes(scores),
    }


def _training_tables(
    procedure: Procedure, predictions: pd.DataFrame, trainings: Sequence[Participants]
) -> Mapping[str, pd.DataFrame]:
    """`trainings` has the training set behind each row of `predictions`."""
    learners = [procedure.winner(each) for each in trainings]
    fractions = [procedure.fraction(each) for each in trainings]
    return {
        "predictions": predictions.assign(learner=learners, fraction=fractions),
        "sweep": _sweep_table(procedure),
        "coefficients": procedure.sweep.coefficients(procedure.fraction(procedure.everyone), procedure.names),
    }


def _sweep_table(procedure: Procedure) -> pd.DataFrame:
    """The AUC over all voxels is the mean of AUC_R and AUC_S, weighted by the volumes of R and S."""
    swept = procedure.sweep.scores(procedure.sweep.everyone)
    patients = [procedure.patients[number] for number in swept.pop("patient")]
    swept.insert(0, "participant_id", [each.result.participant_id for each in patients])
    w_r = np.array([each.mismatch_share for each in patients])
    return swept.assign(auc=swept["auc_s"] + w_r * (swept["auc_r"] - swept["auc_s"]).fillna(0), w_r=w_r)


def _model(cohort: Cohort, procedure: Procedure, performance: pd.DataFrame, options: StrokeOptions) -> Model:
    saved, results = procedure.predictors(procedure.everyone), [each.result for each in procedure.patients]
    made = [sources(result, saved[SELECTED]) for result in results]
    figures = performance[performance["model"] == SELECTED].dropna(subset="value")
    return Model(
        workflow="stroke",
        outcome=OUTCOME,
        description="The voxel lies in the final infarct",
        simulated=cohort.simulated,
        definitions=dict(cohort.definitions),
        predictors={OUTCOME: saved[SELECTED], PAPER: saved[PAPER]},
        table_columns=[each.column for each in covariates_of(saved[SELECTED])],
        ranges=_ranges(procedure, results),
        validation=dict(zip(figures["metric"], figures["value"], strict=True)),
        settings={
            "learner": procedure.winner(procedure.everyone),
            "learner_named": options.learner is not None,
            "mismatch_fraction": procedure.fraction(procedure.everyone),
            "exclude_edge_mm": options.exclude_edge_mm,
            "patients": len(results),
            **{f"{name}_sources": [*sorted({each[name] for each in made})] for name in made[0]},
        },
    )


def _ranges(procedure: Procedure, results: Sequence[Result]) -> dict[str, Span]:
    """A feature's range is its middle half in unaffected tissue, where a new patient's median should lie."""
    quartiles = np.percentile(np.vstack([each.easy for each in procedure.sweep.samples]), [25, 75], axis=0)
    of_features = {name: Span.of(each) for name, each in zip(procedure.names, quartiles.T, strict=True)}
    return of_features | {name: Span.of(np.array([r.metrics[name] for r in results])) for name in RANGE_METRICS}
