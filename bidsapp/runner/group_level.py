"""The group level: train or validate on the gathered cohort, and write the tables, models and report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from bidsapp.datasets import models
from bidsapp.datasets.derivatives import create_output_folder, write_derived_image
from bidsapp.datasets.edits import sidecar_path
from bidsapp.datasets.files import write_json, write_text
from bidsapp.datasets.index import Dataset
from bidsapp.datasets.nifti import write_image
from bidsapp.datasets.tables import write_table
from bidsapp.errors import DataError, MissingInputError, UsageError
from bidsapp.reports.page import Answer
from bidsapp.reports.shift import shift_section, verdict
from bidsapp.runner.catalogue import method_warnings
from bidsapp.runner.cohort import Gathered, gather
from bidsapp.runner.group_files import COHORT, STUDY, replacing
from bidsapp.runner.group_report import GroupReport
from bidsapp.runner.grouping import Part, divide
from bidsapp.runner.plan import Run
from bidsapp.runner.profiles import Outliers, find_outliers, find_shifts, summarise_cohort
from bidsapp.runner.store import StoredImages
from bidsapp.runner.summary import Reading, Summary
from bidsapp.workflows.contract import Cohort, Member, Result, Study

VALIDATION_FOLDER = "validation"
RESERVED_NAMES = (VALIDATION_FOLDER, "maps", models.UNNAMED)
FOLDER_NAME = re.compile(r"\w[\w.+-]{0,99}")


def run_group(run: Run, dataset: Dataset, labels: Sequence[str]) -> Summary:
    if run.catalogue and (run.options.learner or run.options.features):
        raise UsageError("--learner and --features say what to train, but with --model, group only validates")
    base = _base_folder(run)
    gathered = gather(run, dataset, labels)
    if not gathered.rows:
        name, reason = next(iter(gathered.left_out.items()))
        raise MissingInputError(f"{run.out_dir}: no usable {run.workflow.name} results ({name}: {reason})")
    if run.catalogue and gathered.cases:
        run.catalogue.check_definitions(gathered.definitions, str(run.options.model))
    parts = divide(run, gathered, dataset.labels)
    summary = Summary(run.workflow.name, left_out=gathered.left_out)
    if run.options.dry_run:
        summary.readings = [
            Reading(name or "group", f"{len(p.members)} participants") for name, p in parts.items()
        ]
        return summary
    studies, errors = _study_each(run, gathered, parts)
    kept = _kept_models(base, studies)
    summary.failures = {name or "group": reason for name, reason in kept.items()}
    for name, study in studies.items():
        if study.model and not run.options.overwrite:
            models.check_replaceable(base / name / models.FILE_NAME, study.model)
        gathered.left_out.update(study.left_out)
        summary.readings.append(
            Reading(name or "group", study.answer.headline, study.answer.detail, notes=tuple(study.notes))
        )
    create_output_folder(run.out_dir, dataset)
    finished = {name: study for name, study in studies.items() if name not in errors and name not in kept}
    report = GroupReport(run, gathered, *_write_cohort(run, base, gathered, parts))
    summary.models = _write_studies(run, base, finished, report)
    summary.reports = [run.report_path("group")]
    write_text(summary.reports[0], report.render(run.out_dir, studies))
    for row in report.outliers.rows:
        stem = "_".join(filter(None, (row["participant_id"], row["session_id"])))
        summary.outliers.setdefault(stem, []).append(row["reason"])
    if errors:
        raise next(iter(errors.values()))
    return summary


def _base_folder(run: Run) -> Path:
    name = run.options.model_name
    if name is not None and (not FOLDER_NAME.fullmatch(name) or name in RESERVED_NAMES):
        raise UsageError(
            f"--model-name is {name!r}; use letters, digits, - and _, but not {', '.join(RESERVED_NAMES)}"
        )
    return run.out_dir.joinpath("group", run.workflow.name, VALIDATION_FOLDER if run.catalogue else "", name or "")


def _study_each(
    run: Run, gathered: Gathered, parts: Mapping[str, Part]
) -> tuple[dict[str, Study], dict[str, DataError]]:
    """A part whose data cannot give a model still has its place in the report, and the others go on."""
    studies, errors = {}, {}
    for name, part in parts.items():
        cohort = Cohort(part.members, gathered.definitions, run.simulated)
        try:
            with threadpool_limits(1):
                studies[name] = (_validate if part.model else _train)(run, cohort, part, gathered.fingerprints)
        except DataError as error:
            errors[name] = DataError(f"{name}: {error}") if name else error
            studies[name] = Study(Answer("No validation" if part.model else "No model", run.portable(str(error))))
    if not parts:
        errors[""] = DataError(f"{run.options.model}: no participant could be given one of these models")
        studies[""] = Study(Answer("No validation", "No participant could be given one of the folder's models."))
    return {name: replace(each, notes=(*each.notes, *gathered.notes)) for name, each in studies.items()}, errors


def _train(run: Run, cohort: Cohort, part: Part, fingerprints: Mapping[str, str]) -> Study:
    study: Study = run.workflow.function("train")(cohort, run.options)
    if study.model is None:
        return study
    used = [result for result in _results(part.cases) if result.stem in study.trained_on]
    added = {
        "group": dict(part.group),
        "cohort": summarise_cohort(run.workflow, used, study.model),
        "fingerprints": sorted({*study.model.fingerprints, *(fingerprints[result.stem] for result in used)}),
    }
    notes = (*study.notes, *method_warnings(run.workflow, study.model))  # one that grew from an older model
    return replace(study, model=study.model.model_copy(update=added), notes=notes)


def _validate(run: Run, cohort: Cohort, part: Part, fingerprints: Mapping[str, str]) -> Study:
    assert part.model
    study: Study = run.workflow.function("train", "validate")(cohort, part.model, run.options)
    results, answer = _results(part.cases), study.answer
    seen = {result.participant_id for result in results if fingerprints[result.stem] in part.model.fingerprints}
    if seen and study.tables:
        warning = (
            f"The model was trained on {len(seen)} of these {len(cohort.members)} participants, so the figures"
        )
        detail = f"{warning} are too good: they are not out of sample. {answer.detail}"
        answer = replace(answer, headline=f"Not an independent validation. {answer.headline}", detail=detail)
    shifts = find_shifts(run.workflow, results, part.model)
    tables = {**study.tables, **({"shift": pd.DataFrame(each.row() for each in shifts)} if shifts else {})}
    page = study.page.plus(shift_section(shifts, part.model.cohort))
    notes = (*study.notes, *method_warnings(run.workflow, part.model), verdict(shifts))
    return replace(study, answer=answer, page=page, tables=tables, notes=notes)


def _results(cases: Sequence[Member]) -> list[Result]:
    return [result for case in cases for result in case.results]


def _kept_models(base: Path, studies: Mapping[str, Study]) -> dict[str, str]:
    """A message for each study that gave no model where one is saved. That one stays, with its tables."""
    return {
        name: f"no new model resulted, so {saved} is kept as it is"
        for name, study in studies.items()
        if study.model is None and (saved := base / name / models.FILE_NAME).exists()
    }


def _write_studies(run: Run, base: Path, studies: Mapping[str, Study], report: GroupReport) -> list[Path]:
    """Replace each folder's earlier study. Returns the paths of the saved models."""
    saved = []
    for name, study in studies.items():
        with replacing(run.out_dir, base / name, STUDY) as new:
            _write_study(run, new, study, report.gathered.cases)
            write_text(new / "report.html", report.render(base / name, {name: study}))
        if study.model:
            saved.append(base / name / models.FILE_NAME)
            models.replace_model(run.out_dir, saved[-1], study.model)
    if run.catalogue and studies and "" not in studies:
        with replacing(run.out_dir, base, STUDY):
            pass  # one model's figures must not be left beside a later catalogue's
    return saved


def _write_study(run: Run, folder: Path, study: Study, cases: Sequence[Member]) -> None:
    for name, table in study.tables.items():
        write_table(folder / f"{name}.tsv", table.to_dict("records"))
    stored = {result.stem: result.images for result in _results(cases)}
    for stem, name, image in study.images:
        images = stored[stem]
        assert isinstance(images, StoredImages)
        path = folder / "maps" / f"{stem}_{name.partition('/')[2]}.nii.gz"
        write_derived_image(path, image, next(iter(images.paths.values())), [], run.workflow.images[name])
    for name, image in study.group_images.items():
        path = folder / f"{name.partition('/')[2]}.nii.gz"
        write_image(path, image)
        write_json(sidecar_path(path), run.workflow.images[name])


def _write_cohort(
    run: Run, base: Path, gathered: Gathered, parts: Mapping[str, Part]
) -> tuple[Outliers, list[Mapping[str, Any]]]:
    """Write the tables that are about everyone. Returns the outliers, and a catalogue's choices."""
    outliers = find_outliers(run.workflow, _results(gathered.cases))
    choices = [row for part in parts.values() for row in part.choices]
    tables: dict[str, Sequence[Mapping[str, Any]]]
    tables = {"metrics": gathered.rows, "outliers": outliers.rows, "choices": choices}
    with replacing(run.out_dir, base, COHORT) as new:
        for name, rows in tables.items():
            if rows:
                write_table(new / f"{name}.tsv", rows)
    return outliers, choices
