"""The entry to a run: check the request, choose the workflow and the participants, and hand over."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

from bidsapp.datasets.derivatives import OWN, check_output_folder, link_names
from bidsapp.datasets.index import Dataset, Participant
from bidsapp.datasets.models import load_models
from bidsapp.datasets.set_aside import files_set_aside
from bidsapp.errors import (
    BrainriskError,
    InputOutputError,
    MissingInputError,
    NoMatchError,
    UnknownLevelError,
    UsageError,
)
from bidsapp.runner.catalogue import Catalogue
from bidsapp.runner.participant_level import run_participants
from bidsapp.runner.plan import Run
from bidsapp.runner.summary import Summary
from bidsapp.runner.workers import available_cpus
from bidsapp.workflows import NAMES, Workflow, load_workflow
from bidsapp.workflows.options import Options, build_options, flag_name

LEVELS = ("participant", "group")


def analyse(
    bids_dir: str | PathLike[str], out_dir: str | PathLike[str], level: str, given: Mapping[str, Any]
) -> Summary:
    if level not in LEVELS:
        raise UnknownLevelError(f"the level is {level!r}; choose participant or group")
    common = build_options(Options, given)
    try:
        dataset = Dataset(
            Path(bids_dir).resolve(),
            [folder.resolve() for folder in common.derivatives],
            common.bids_filter_file,
            common.session_label,
            validate=not common.skip_bids_validation,
        )
        folder = Path(out_dir).resolve()
        check_output_folder(folder, dataset)
        labels = _chosen_labels(dataset, common)
        workflow = _chosen_workflow(given.get("workflow"), dataset, labels)
        options = _workflow_options(workflow, given)
        catalogue = _catalogue(workflow, options.model) if options.model else None
        links = link_names(dataset) | {folder: OWN}
        return _run_level(
            Run(workflow, options, folder, links, dataset.simulated, catalogue), level, dataset, labels
        )
    except OSError as error:
        raise InputOutputError(f"{error.filename or out_dir}: {error.strerror or error}") from error


def _run_level(run: Run, level: str, dataset: Dataset, labels: Sequence[str]) -> Summary:
    aside_before = files_set_aside(run.out_dir)
    if level == "participant":
        summary = run_participants(run, dataset, labels)
    else:
        from bidsapp.runner.group_level import run_group  # its libraries are slow to import

        summary = run_group(run, dataset, labels)
    summary.set_aside = sorted(files_set_aside(run.out_dir) - aside_before)
    return summary


def _catalogue(workflow: Workflow, source: str) -> Catalogue:
    builtin_folder = Path(str(resources.files(f"bidsapp.workflows.{workflow.name}"))) / "builtin"
    return Catalogue(workflow, load_models(source, workflow.name, builtin_folder))


def _chosen_labels(dataset: Dataset, options: Options) -> list[str]:
    labels = list(dict.fromkeys(label.removeprefix("sub-") for label in options.participant_label))
    if unknown := sorted(set(labels) - set(dataset.labels)):
        raise NoMatchError(f"{dataset.root}: no participant {', '.join(f'sub-{label}' for label in unknown)}")
    labels = labels or dataset.labels
    if options.session_label or options.bids_filter_file:
        labels = [label for label in labels if dataset.scans(label)]
        if not labels:
            raise NoMatchError(f"{dataset.root}: no scan matches the session labels and filters")
    return labels


def _chosen_workflow(name: str | None, dataset: Dataset, labels: Sequence[str]) -> Workflow:
    if name is not None and name not in NAMES:
        raise UsageError(f"--workflow is {name!r}; choose from {', '.join(NAMES)}")
    workflows = [load_workflow(each) for each in ([name] if name else NAMES)]
    participants, errors = [], []
    for label in labels:
        try:
            participants.append(dataset.participant(label))
        except BrainriskError as error:
            errors.append(error)
    test = "has_inputs" if name else "fits"
    counts = {each.name: sum(map(each.function("select", test), participants)) for each in workflows}
    fitting = [each for each in workflows if counts[each.name] and not _gives_way(each, counts, participants)]
    if len(fitting) > 1:
        raise UsageError(f"the data fit {' and '.join(w.name for w in fitting)}; choose one with --workflow")
    if not fitting:
        needs = "; ".join(f"{workflow.name} needs {workflow.needs}" for workflow in workflows)
        error_type = NoMatchError if dataset.filters or dataset.sessions else MissingInputError
        raise errors[0] if errors else error_type(f"{dataset.root}: no participant has the scans ({needs})")
    return fitting[0]


def _gives_way(workflow: Workflow, counts: Mapping[str, int], participants: Sequence[Participant]) -> bool:
    """Whether those who fit it are just another study's participants with scans missing.

    `counts` says how many participants each workflow fits.
    """
    if workflow.marker_column is None:
        return False
    rows = [row for each in participants for row in (each.row, *each.session_rows.values())]
    is_marked = any(column.startswith(workflow.marker_column) for row in rows for column in row.cells)
    others = [count for name, count in counts.items() if name != workflow.name]
    return not is_marked and max(others, default=0) >= counts[workflow.name]


def _workflow_options(workflow: Workflow, given: Mapping[str, Any]) -> Options:
    if foreign := given.keys() - {each.name for each in fields(workflow.options)} - {"workflow"}:
        raise UsageError(f"{flag_name(min(foreign))} is not an option of the {workflow.name} workflow")
    options = build_options(workflow.options, given)
    if options.learner not in (None, *workflow.learners):
        raise UsageError(f"--learner is {options.learner!r}; {workflow.name} has {', '.join(workflow.learners)}")
    sessions = tuple(label.removeprefix("ses-") for label in options.session_label)
    return replace(options, session_label=sessions, nprocs=options.nprocs or available_cpus())
