"""The group level: a model of stable biomarkers beside the paper's six, or the validation of a saved model."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bidsapp.datasets.tables import column_name
from bidsapp.errors import DataError, UsageError
from bidsapp.learning.inference import coefficient_table, likelihood_ratio_test
from bidsapp.learning.learner import ONE_CLASS
from bidsapp.learning.logistic import LogisticFit
from bidsapp.learning.metrics import Estimate
from bidsapp.learning.model_file import Model, Span
from bidsapp.learning.validation import (
    SPLIT,
    Split,
    fixed_split,
    participant_weights,
    performance_table,
    saved_figures,
)
from bidsapp.reports.page import Answer
from bidsapp.workflows.contract import Cohort, Study
from bidsapp.workflows.swelling import ACQUISITION, SCORE, TITLES, SwellingOptions, group_report
from bidsapp.workflows.swelling.grading import GUESS, fit_grades, grades_out_of_sample, score_grades
from bidsapp.workflows.swelling.models import PREDICTED, Design, Validated, fit_and_validate, score_predictions
from bidsapp.workflows.swelling.predict import outcome_columns, predict
from bidsapp.workflows.swelling.scores import has_outcome, label_notes, labelled_cases, table_rows
from bidsapp.workflows.swelling.settings import (
    GRADE,
    GRADE_COLUMNS,
    QUANTILES,
    SEVERE,
    Grader,
    Outcome,
    Settings,
    read_settings,
)

PAPER_CUT_OFFS = (7.0, 6.5, 6.0)
# These hardly move with the protocol or the mask. The paper's WhiteStripe biomarkers move by half.
DEFAULT_FEATURES = ("bpf", "sulcal_index")
PAPER_FEATURES = ("bpf", "whitestripe_t1", "whitestripe_t2", "sulcal_index")
SULCAL_FEATURES = ("sulcal_index", "hessian_median", "sulcal_csf_ml")
# A default biomarker is used if this share of the cohort has it.
MIN_SHARE = 0.8


def train(cohort: Cohort, options: SwellingOptions) -> Study:
    outcome = _outcome(cohort, options)
    cases, left_out = labelled_cases(cohort, outcome)
    kinds = _feature_sets(cases, options)
    if cases.empty:
        return _without_outcomes("No model", outcome, left_out)
    # The saved model has the first set of biomarkers.
    own_kinds = ["stable"] if "stable" in kinds else list(kinds)
    features = kinds[own_kinds[0]]
    cases, incomplete = _complete_cases(cases, features)
    fixed = _split(cases)
    training = cases.iloc[fixed[0]] if fixed else cases
    _check_classes(training, outcome)
    design = Design.of(cases, outcome, fixed, options.random_seed)
    learners = ["logistic"] if outcome.outcome_column else ["logistic", "ordinal"]
    own = [fit_and_validate(design, learner, kind, kinds[kind]) for learner in learners for kind in own_kinds]
    saved = [each for each in own if each.learner == (options.learner or "logistic")]
    paper, likelihood_ratios = _paper_models(cases, outcome, kinds, own, options.random_seed)
    validated = own + paper

    grades = pd.DataFrame() if outcome.outcome_column else grades_out_of_sample(design, features)
    performance = {"selected": saved[0].performance} | {each.name: each.performance for each in validated}
    performance = _with_grades(performance, cases, grades, options.random_seed)
    model = _saved_model(cohort, training, saved, performance["selected"])
    tables = {
        "predictions": _prediction_table(cases, saved[0].predictions, grades, model.outcome),
        "performance": performance_table(performance),
        "coefficients": pd.concat(map(_coefficients, validated)),
        "thresholds": pd.concat(group_report.rates_by_threshold(m.predictions, m.name) for m in validated),
    }
    if likelihood_ratios is not None:
        tables["likelihood_ratios"] = likelihood_ratios
    answer, page = group_report.trained(cases, model, validated, performance, tables, is_fixed=fixed is not None)
    notes = label_notes(cohort, cases)
    return Study(
        answer, page, model, tables, left_out | incomplete, trained_on=training.index.tolist(), notes=notes
    )


def validate(cohort: Cohort, model: Model, options: SwellingOptions) -> Study:
    settings = read_settings(model)
    if options.outcome and column_name(options.outcome) not in (settings.source, model.outcome):
        raise UsageError(f"--outcome is {options.outcome}, but the model predicts {model.description}")
    cases, left_out = labelled_cases(cohort, settings)
    if cases.empty:
        return _without_outcomes("No validation", settings, left_out)
    labelled = [result for member in cohort.members for result in member.results if result.stem in cases.index]
    results = predict(labelled, model, options)
    left_out |= {result.stem: result.findings[0].text for result in results if not result.metrics}
    rows = {result.stem: dict(result.metrics) for result in results if result.metrics}
    if not rows:
        return Study(Answer("No validation", "The model applies to none of these scans."), left_out=left_out)
    found = pd.DataFrame(list(rows.values()), list(rows), dtype=float)
    predictions = found[outcome_columns(model.outcome)].set_axis(PREDICTED, axis=1)
    predictions["participant_id"] = cases["participant_id"]
    predictions["observed"] = has_outcome(cases, settings)
    grades = found.filter([GRADE, *GRADE_COLUMNS]).dropna()
    grades = pd.DataFrame() if grades.empty else grades.assign(**{GUESS: settings.median_score})
    performance = _with_grades({"selected": score_predictions(predictions)}, cases, grades, options.random_seed)
    tables = {
        "predictions": _prediction_table(cases, predictions, grades, model.outcome),
        "performance": performance_table(performance),
        "thresholds": group_report.rates_by_threshold(predictions, "selected"),
    }
    answer, page = group_report.validated(cases, model, performance, tables)
    return Study(answer, page, tables=tables, left_out=left_out, notes=label_notes(cohort, cases))


def _outcome(cohort: Cohort, options: SwellingOptions) -> Outcome:
    column = column_name(options.outcome or "")
    filled = {name for row in table_rows(cohort) for name, text in row.cells.items() if text is not None}
    if not column or (column == SEVERE and column not in filled):
        return Outcome(severe_score=options.severe_score)
    if options.learner == "ordinal" or options.severe_score != SwellingOptions.severe_score:
        flag = "--learner ordinal" if options.learner == "ordinal" else "--severe-score"
        raise UsageError(f"{flag} is for the brain volume score, and cannot go with --outcome {options.outcome}")
    if column not in filled:
        raise DataError(
            f"--outcome {options.outcome}: no usable scan has a value in such a column of participants.tsv or "
            f"its sessions table; they have {', '.join(sorted(filled)) or 'no columns'}"
        )
    return Outcome(outcome_column=column)


def _without_outcomes(headline: str, outcome: Outcome, left_out: dict[str, str]) -> Study:
    puzzling = {stem: reason for stem, reason in left_out.items() if reason != f"no {outcome.source}"}
    wanted = f"a value for {outcome.outcome_column}" if outcome.outcome_column else f"a {SCORE} (1 to 8)"
    detail = f"No usable scan has {wanted} in participants.tsv or in its sessions table."
    return Study(Answer(headline, detail), left_out=puzzling)


def _feature_sets(cases: pd.DataFrame, options: SwellingOptions) -> dict[str, list[str]]:
    named = [column_name(name) for each in options.features for name in each.split(",") if name.strip()]
    if unknown := set(named) - set(TITLES):
        raise UsageError(f"--features has {min(unknown)}; choose from {', '.join(TITLES)}")
    common = [name for name in PAPER_FEATURES if cases[name].notna().mean() >= MIN_SHARE]
    features = list(dict.fromkeys(named)) or common
    kinds = {} if named else {"stable": [name for name in DEFAULT_FEATURES if name in common]}
    kinds["all"] = features
    sulcal = [name for name in SULCAL_FEATURES if name in features][:1]
    if sulcal and len(features) > 1:
        kinds["sulcal"] = sulcal
    return kinds


def _split(cases: pd.DataFrame) -> Split | None:
    return fixed_split(cases["participant_id"].tolist(), cases[SPLIT].tolist())


def _paper_models(
    cases: pd.DataFrame, chosen: Outcome, kinds: Mapping[str, list[str]], done: Sequence[Validated], seed: int
) -> tuple[list[Validated], pd.DataFrame | None]:
    """Fit those of the paper's models that are not done, on the scans that have all of its biomarkers."""
    cases = cases.dropna(subset=kinds["all"])
    fixed = _split(cases)
    sets = {"training": cases.iloc[fixed[0]], "test": cases.iloc[fixed[1]]} if fixed else {"training": cases}
    others = [] if chosen.outcome_column else [Outcome(severe_score=cut_off) for cut_off in PAPER_CUT_OFFS]
    outcomes = [chosen, *(each for each in others if each != chosen)]
    outcomes = [each for each in outcomes if _has_both_classes(sets["training"], each)]
    finished = [(each.outcome, each.kind) for each in done]
    models = [
        fit_and_validate(design, "logistic", kind, names)
        for design in (Design.of(cases, each, fixed, seed) for each in outcomes)
        for kind, names in kinds.items()
        if kind != "stable" and (design.outcome, kind) not in finished
    ]
    if "sulcal" not in kinds or not outcomes:
        return models, None
    return models, _likelihood_ratios(sets, outcomes, kinds["all"], kinds["sulcal"][0])


def _complete_cases(cases: pd.DataFrame, features: list[str]) -> tuple[pd.DataFrame, dict[str, str]]:
    gaps = cases[features].isna()
    if gaps.any(axis=1).all():
        raise DataError(f"every scan lacks one of {', '.join(gaps.columns[gaps.any()])}; choose other --features")
    reasons = {str(stem): f"no {', '.join(row.index[row])}" for stem, row in gaps.iterrows() if row.any()}
    return cases.dropna(subset=features), reasons


def _check_classes(training: pd.DataFrame, chosen: Outcome) -> None:
    if not _has_both_classes(training, chosen):
        wanted = chosen.outcome_column or f"a {SCORE} of {chosen.severe_score:g} or more"
        raise DataError(
            f"{has_outcome(training, chosen).sum()} of {len(training)} cases have {wanted}: {ONE_CLASS}"
        )


def _has_both_classes(cases: pd.DataFrame, outcome: Outcome) -> bool:
    return has_outcome(cases, outcome).nunique() == 2


def _with_grades(
    performance: dict[str, dict[str, Estimate]], cases: pd.DataFrame, grades: pd.DataFrame, seed: int
) -> dict[str, dict[str, Estimate]]:
    """The saved model's grades are the ordinal model's, whichever learner gives its probability."""
    if grades.empty:
        return performance
    graded = score_grades(cases, grades, seed)
    graded["selected"] = graded["ordinal"]
    return {name: performance.get(name, {}) | graded.get(name, {}) for name in performance | graded}


def _saved_model(
    cohort: Cohort, training: pd.DataFrame, saved: Sequence[Validated], performance: Mapping[str, Estimate]
) -> Model:
    """Beside chosen biomarkers the sulcal-only model is saved too, for a child who lacks one of them."""
    outcome, features = saved[0].outcome, saved[0].predictor.features
    is_positive, is_scored = has_outcome(training, outcome), not outcome.outcome_column
    classes = {"without": training[~is_positive], "with": training[is_positive]}
    predictors = {"sulcal" if each.kind == "sulcal" else "all": each.predictor for each in saved}
    feature_sets = {name: each.features for name, each in predictors.items() if is_scored}
    settings = Settings(
        **outcome.model_dump(),
        learner=saved[0].learner,
        class_sizes=group_report.class_sizes(training["participant_id"], is_positive),
        graders={
            kind: Grader(features=each, fit=fit_grades(training, each)) for kind, each in feature_sets.items()
        },
        median_score=training[SCORE].median() if is_scored else None,
        cohort={
            name: {k: np.quantile(rows[name], QUANTILES).tolist() for k, rows in classes.items()}
            for name in features
        },
    )
    return Model(
        workflow="swelling",
        outcome=outcome.name,
        description=outcome.description,
        simulated=cohort.simulated,
        definitions=dict(cohort.definitions),
        predictors=predictors,
        ranges={name: Span.of(training[name]) for name in (*features, *ACQUISITION)},
        validation=saved_figures(performance),
        settings=settings.model_dump(mode="json", exclude_none=True),
    )


def _prediction_table(
    cases: pd.DataFrame, predictions: pd.DataFrame, grades: pd.DataFrame, outcome: str
) -> pd.DataFrame:
    named = predictions[["observed", *PREDICTED]].set_axis(["observed", *outcome_columns(outcome)], axis=1)
    return (
        cases.filter(["participant_id", "session_id", SCORE]).join(named.astype(float), how="inner").join(grades)
    )


def _coefficients(validated: Validated) -> pd.DataFrame:
    assert isinstance(validated.predictor.fit, LogisticFit)
    table = coefficient_table(validated.predictor.fit, validated.predictor.features)
    return table.assign(model=validated.name)[["model", *table.columns]]


def _likelihood_ratios(
    sets: dict[str, pd.DataFrame], outcomes: Sequence[Outcome], features: list[str], sulcal: str
) -> pd.DataFrame:
    return pd.DataFrame(
        ({"cut_off": outcome.severe_score} if outcome.severe_score else {})
        | {"set": name}
        | likelihood_ratio_test(
            rows[features].to_numpy(),
            has_outcome(rows, outcome).to_numpy(),
            [features.index(sulcal)],
            participant_weights(rows["participant_id"].to_numpy(str)),
        )
        for outcome in outcomes
        for name, rows in sets.items()
        if _has_both_classes(rows, outcome)
    )
