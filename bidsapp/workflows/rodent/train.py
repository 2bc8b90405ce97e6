"""Train the paper's tables and the competing learners for each early time, and validate by animal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

import pandas as pd

from bidsapp.datasets.models import load_model
from bidsapp.errors import DataError, UsageError
from bidsapp.fate.covariates import cohort_values, covariates_of
from bidsapp.learning.model_file import Model, Predictor, Span
from bidsapp.learning.validation import participant_folds, saved_figures
from bidsapp.workflows.arms import Arms, split_arms
from bidsapp.workflows.contract import Cohort, Study
from bidsapp.workflows.rodent import REPERFUSION, TOLERANCE_MINUTES, WORKFLOW, RodentOptions
from bidsapp.workflows.rodent.features import FEATURE_IMAGES, maps_behind
from bidsapp.workflows.rodent.group_report import no_study, write_up
from bidsapp.workflows.rodent.learners import MIN_TO_CALIBRATE, Field
from bidsapp.workflows.rodent.predict import SELECTED, best_predictor, table_minutes, table_name, usable_tables
from bidsapp.workflows.rodent.samples import Herd, Sample, gather_herd
from bidsapp.workflows.rodent.scoring import Scored, score_sample, score_threshold
from bidsapp.workflows.rodent.tables import Table, fit_table, samples_by_time
from bidsapp.workflows.rodent.treatment import compare_treated
from bidsapp.workflows.rodent.validation import SAVED_MODEL, Validation
from bidsapp.workflows.split import held_out_participants

# CBF is a default feature if this share of the scans has it.
USUAL_SHARE = 0.8
MIN_ANIMALS = 2
# Up to so many animals, one is left out at a time.
MAX_FOLDS = 20
# Tables that differ in these cannot be added up.
SAVED_OPTIONS = ("outcome_minutes", "cost_ratio", "exclude_edge_mm")
ONLY_TABLES_ADD = "Only tables can be added to, so they replace the saved learner at the times of the new scans."
RANGED_METRICS = ("slice_thickness_mm", "pixel_mm", "noise_ratio", "healthy_adc", "healthy_cbf")

# The animals to train on, and those to test.
Fold = tuple[set[str], set[str]]


@dataclass
class Training:
    """What has been fitted and scored so far, one time after another."""

    predictors: dict[str, Predictor]
    scored: dict[str, list[Scored]] = field(default_factory=dict)
    coefficients: dict[int, pd.DataFrame] = field(default_factory=dict)

    def add_tables(self, time: int, entry: Field, samples: Sequence[Sample], folds: Sequence[Fold]) -> None:
        """With the fixed thresholds beside them. A saved winner of that time is outdated, and goes."""
        self.predictors.pop(table_name([SELECTED], time), None)
        for sample in (sample for _, test in folds for sample in samples if sample.animal in test):
            for name in entry.maps:
                self.keep(table_name([f"{name}-threshold"], time), score_threshold(sample, name))
        for names in dict.fromkeys([*((name,) for name in entry.maps), tuple(entry.maps)]):
            name = table_name(names, time)
            base = self.predictors.get(name)
            self.predictors[name] = fit_table(entry.samples, names, base, entry.options).predictor
            for scored in _out_of_sample(samples, folds, names, base, entry.options):
                self.keep(name, scored)

    def add_learners(self, time: int, entry: Field, samples: Sequence[Sample], folds: Sequence[Fold]) -> None:
        verdicts = entry.verdicts([{sample.animal for sample in entry.samples}, *(each for each, _ in folds)])
        if verdicts is None:
            return
        self.predictors[table_name([SELECTED], time)] = verdicts[0].predictors[verdicts[0].winner]
        if "logistic" in verdicts[0].predictors:
            self.coefficients[time] = entry.coefficients()
        for (_, test), verdict in zip(folds, verdicts[1:], strict=True):
            for sample in (sample for sample in samples if sample.animal in test):
                own = {name: score_sample(sample, Table(each)) for name, each in verdict.predictors.items()}
                for name, scored in (own | {SELECTED: own[verdict.winner]}).items():
                    self.keep(table_name([name], time), scored)

    def keep(self, name: str, scored: Scored) -> None:
        self.scored.setdefault(name, []).append(scored)


def train(cohort: Cohort, options: RodentOptions) -> Study:
    earlier, arms = _earlier_model(cohort, options), split_arms(cohort.members, options)
    herd = gather_herd(arms.controls, options, _occlusion(earlier))
    herd.left_out |= arms.left_out
    features = _features(herd, earlier, options)
    by_time = _training_samples(herd, features, earlier)
    if not by_time:
        return no_study(
            herd, f"Training needs {MIN_ANIMALS} animals with an outcome and a scan at one earlier time."
        )
    folds, trained_on, design = _folds(herd, by_time, options.random_seed)
    training = Training(dict(earlier.predictors) if earlier else {})
    entries = _entries(by_time, trained_on, features, training.predictors, options)
    for time, entry in entries.items():
        tested = [fold for fold in folds if any(sample.animal in fold[1] for sample in by_time[time])]
        training.add_tables(time, entry, by_time[time], tested)
        training.add_learners(time, entry, by_time[time], tested)
    if not training.scored.keys() & training.predictors.keys():
        raise DataError("no test animal has a scan at a time for which other animals, with infarcts, give a table")
    validation = Validation(herd, training.scored, training.predictors, design, options, training.coefficients)
    if validation.selected == validation.table and (options.learner not in (None, "lookup") or options.covariates):
        raise DataError(
            f"--{'covariates' if options.covariates else f'learner {options.learner}'} needs {MIN_TO_CALIBRATE} "
            f"animals with an infarct to train on at {validation.minutes} minutes, besides any that is tested"
        )
    used = [sample for entry in entries.values() for sample in entry.samples]
    model = _model(cohort, validation, used, earlier, options)
    stems, notes = [each.result.stem for each in used], (ONLY_TABLES_ADD,) * bool(earlier)
    return replace(_study(validation, model, arms), model=model, trained_on=stems, notes=notes)


def validate(cohort: Cohort, model: Model, options: RodentOptions) -> Study:
    arms = split_arms(cohort.members, options)
    herd, found = gather_herd(arms.controls, options, _occlusion(model)), Training(model.predictors)
    herd.left_out |= arms.left_out
    for samples in samples_by_time(herd.samples, set(map(table_minutes, model.predictors))).values():
        for sample in samples:
            names = usable_tables(model, sample.values, sample.minutes)
            if not names:
                herd.left_out[sample.result.stem] = "the model has no table for its time and maps"
                continue
            if sample.fingerprint in _fingerprints(model):
                herd.flags[sample.animal] = "the model was trained on it, so its scores are not out of sample"
            for name in dict.fromkeys([*sorted(names, key=len), best_predictor(model.predictors, names[0])]):
                found.keep(name, score_sample(sample, Table(model.predictors[name])))
    if not found.scored:
        return no_study(herd, "No animal has an outcome and a scan at the time of one of the model's tables.")
    return _study(Validation(herd, found.scored, model.predictors, SAVED_MODEL, options), model, arms)


def _study(validation: Validation, model: Model, arms: Arms) -> Study:
    return write_up(validation, compare_treated(validation, model, arms) if arms.treated else None)


def _entries(
    by_time: Mapping[int, Sequence[Sample]],
    trained_on: set[str],
    features: Sequence[str],
    saved: Mapping[str, Predictor],
    options: RodentOptions,
) -> dict[int, Field]:
    """Covariates must be learnable at the fullest time. At a thin one, a calibration goes without them."""
    own = {time: [sample for sample in each if sample.animal in trained_on] for time, each in by_time.items()}
    cohort_values([sample.result.cells for sample in max(own.values(), key=len)], options.covariates)
    cells = {sample.result.stem: sample.result.cells for samples in own.values() for sample in samples}
    columns, values = cohort_values(list(cells.values()), options.covariates)
    by_stem = dict(zip(cells, values, strict=True))
    return {
        time: Field(samples, features, saved.get(table_name(features, time)), columns, by_stem, options)
        for time, samples in own.items()
        if samples
    }


def _earlier_model(cohort: Cohort, options: RodentOptions) -> Model | None:
    if options.add_to is None:
        return None
    model = load_model(options.add_to, WORKFLOW.name, Path(str(resources.files(__package__))) / "builtin")
    model.check_definitions(cohort.definitions, options.add_to)
    for name in SAVED_OPTIONS:
        if model.settings.get(name) != getattr(options, name):
            raise UsageError(
                f"{options.add_to}: its {name} is {model.settings.get(name)}, not {getattr(options, name)}"
            )
    return model


def _occlusion(model: Model | None) -> str | None:
    return str(model.settings.get("occlusion")) if model else None


def _fingerprints(model: Model | None) -> list[Any]:
    saved = model.settings.get("scans") if model else None
    return saved if isinstance(saved, list) else []


def _features(herd: Herd, earlier: Model | None, options: RodentOptions) -> tuple[str, ...]:
    wanted = {name for each in options.features for name in each.lower().split("+")}
    if unknown := wanted - FEATURE_IMAGES.keys():
        raise UsageError(f"--features has {min(unknown)!r}; rodent has {', '.join(FEATURE_IMAGES)}")
    if not wanted and earlier:
        wanted = {name for each in earlier.predictors.values() for name in maps_behind(each.features)}
    with_flow = sum("cbf" in sample.values for sample in herd.samples)
    wanted = wanted or ({"adc", "cbf"} if with_flow >= USUAL_SHARE * len(herd.samples) else {"adc"})
    return tuple(name for name in FEATURE_IMAGES if name in wanted)


def _training_samples(herd: Herd, features: Sequence[str], earlier: Model | None) -> dict[int, list[Sample]]:
    """By time. All of a time's tables get the same scans, so that their scores are paired."""
    reasons = {s.result.stem: "it has no CBF" for s in herd.samples if not set(features) <= s.values.keys()}
    reasons |= {
        s.result.stem: "the model already counts it"
        for s in herd.samples
        if s.fingerprint in _fingerprints(earlier)
    }
    known_times = set(map(table_minutes, earlier.predictors if earlier else ()))
    found = samples_by_time([sample for sample in herd.samples if sample.result.stem not in reasons], known_times)
    by_time = {
        time: each for time, each in found.items() if len(each) >= (1 if time in known_times else MIN_ANIMALS)
    }
    used = {sample.result.stem for samples in by_time.values() for sample in samples}
    alone = f"no other animal has a scan within {TOLERANCE_MINUTES} minutes of it, or its own has a nearer one"
    herd.left_out |= {
        s.result.stem: reasons.get(s.result.stem, alone) for s in herd.samples if s.result.stem not in used
    }
    return by_time


def _folds(herd: Herd, by_time: Mapping[int, Sequence[Sample]], seed: int) -> tuple[list[Fold], set[str], str]:
    """The folds, the animals that the saved model is trained on, and the design in words."""
    results = [sample.result for samples in by_time.values() for sample in samples]
    used = {result.participant_id for result in results}
    ids = [animal.id for animal in herd.animals if animal.id in used]
    if test := held_out_participants(results):
        training = used - test
        return [(training, test)], training, f"the test set, after training on {len(training)} other animals"
    splits = participant_folds(ids, MAX_FOLDS, seed) if len(ids) > 1 else []
    tests = [{ids[index] for index in test} for _, test in splits] or [used]
    design = "leave-one-out" if len(tests) == len(ids) else f"{len(tests)}-fold cross-validation"
    return [(used - test, test) for test in tests], used, design


def _out_of_sample(
    samples: Sequence[Sample],
    folds: Sequence[Fold],
    names: Sequence[str],
    base: Predictor | None,
    options: RodentOptions,
) -> list[Scored]:
    scored = []
    for fold in folds:
        training, test = ([sample for sample in samples if sample.animal in side] for side in fold)
        if test and (base or any(sample.infarcted.any() for sample in training)):
            table = Table(base) if base and not training else fit_table(training, names, base, options)
            scored += [score_sample(sample, table) for sample in test]
    return scored


def _model(
    cohort: Cohort, validation: Validation, used: Sequence[Sample], earlier: Model | None, options: RodentOptions
) -> Model:
    reperfusion = {animal.id: animal.reperfusion_minutes for animal in validation.herd.animals}
    rows = [{**sample.result.metrics, REPERFUSION: reperfusion[sample.animal]} for sample in used]
    covariates = {each.column for predictor in validation.predictors.values() for each in covariates_of(predictor)}
    ranges: dict[str, Span] = {}
    for name in (*RANGED_METRICS, REPERFUSION):
        values = [value for row in rows if (value := row.get(name)) is not None]
        if earlier and name in earlier.ranges:
            values += [earlier.ranges[name].low, earlier.ranges[name].high]
        ranges |= {name: Span.of(values)} if values else {}
    occlusion = validation.herd.occlusion
    return Model(
        workflow=WORKFLOW.name,
        outcome="infarct",
        description=f"infarction after {occlusion} occlusion, at {options.outcome_minutes:g} minutes or later",
        simulated=cohort.simulated or bool(earlier and earlier.simulated),
        definitions=dict((earlier or cohort).definitions),
        predictors=dict(validation.predictors),
        table_columns=sorted({REPERFUSION, *covariates}),
        cohort=earlier.cohort if earlier else {},
        fingerprints=earlier.fingerprints if earlier else [],
        ranges=ranges,
        validation=saved_figures(validation.estimates[validation.selected]),
        settings={
            "occlusion": occlusion,
            **{name: getattr(options, name) for name in SAVED_OPTIONS},
            "scans": sorted([*_fingerprints(earlier), *(sample.fingerprint for sample in used)]),
        },
    )
