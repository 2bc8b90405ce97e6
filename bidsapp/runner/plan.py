"""What a run is asked to do for each participant, and which stored results still answer it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bidsapp import __version__
from bidsapp.datasets.derivatives import known_links, source_uri
from bidsapp.datasets.hashes import hash_file
from bidsapp.datasets.index import Dataset, Participant, Unused
from bidsapp.datasets.nifti import read_header
from bidsapp.datasets.tables import Cells
from bidsapp.datasets.times import TIME_COLUMNS
from bidsapp.errors import BrainriskError, TooLargeError
from bidsapp.learning.model_file import METHOD
from bidsapp.runner.catalogue import Catalogue
from bidsapp.runner.edits import describe_edits, edit_hashes, find_edits, unused_edits
from bidsapp.runner.paths import without_folders
from bidsapp.runner.store import Manifest, Recipe, Stage, Store
from bidsapp.runner.timeline import change_recipes, stored_extractions
from bidsapp.workflows import Workflow
from bidsapp.workflows.contract import Case, Finding, Visit
from bidsapp.workflows.options import PATHS_OR_NAMES, Options
from bidsapp.workflows.unused import list_unused

# Raise it when a fix changes which files are chosen or how they are read. Stored results are then redone. Unlike
# a workflow's method version it says nothing about models, since the features keep their meaning.
READING_VERSION = 1
UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Run:
    """What all of a run's participants share."""

    workflow: Workflow
    options: Options
    out_dir: Path
    links: Mapping[Path, str]
    simulated: bool
    catalogue: Catalogue | None

    @property
    def cpus(self) -> int:
        return self.options.nprocs or 1

    @cached_property
    def known_inputs(self) -> dict[str, Path]:
        """The datasets that stored results may cite, by name."""
        return known_links(self.out_dir, self.links)

    @cached_property
    def reachable_inputs(self) -> dict[str, Path]:
        """Those of them that are there. A container may not see an earlier run's."""
        return {name: root for name, root in self.known_inputs.items() if root.is_dir()}

    @cached_property
    def extract_options(self) -> dict[str, Any]:
        """As a recipe holds them: a file counts by its content, wherever it lies."""
        options = self.options.of_stage("extract")
        return {name: file_hash(value) if isinstance(value, Path) else value for name, value in options.items()}

    def portable(self, text: str) -> str:
        """A message as it may be stored: with no folder of this machine."""
        named = filter(None, (getattr(self.options, name, None) for name in PATHS_OR_NAMES))
        parents = [Path(each).parent for each in named if Path(each).is_absolute()]
        return without_folders(text, [*self.known_inputs.values(), *parents])

    def report_path(self, name: str) -> Path:
        return self.out_dir / f"{name}_{self.workflow.name}.html"

    def store(self, participant_id: str) -> Store:
        return Store(self.out_dir, self.workflow.name, participant_id)


@dataclass(frozen=True)
class Selected:
    """A case whose inputs include the masks that the user has edited in the output folder."""

    case: Case
    # SHA-256 by file name, also of the edits that it cannot use.
    edits: dict[str, str] = field(default_factory=dict)
    unused: Sequence[Unused] = ()
    # By stem, what became of them.
    findings: Mapping[str, Sequence[Finding]] = field(default_factory=dict)


@dataclass(frozen=True)
class PlannedCase:
    name: str
    case: Case
    # The stages that this case needs, in order.
    recipes: Mapping[Stage, Recipe]
    # By stem.
    cells: Mapping[str, Cells] = field(default_factory=dict)
    # By stem, what became of edited masks.
    findings: Mapping[str, Sequence[Finding]] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One participant's work, or the reason why there is none."""

    participant_id: str
    cases: Sequence[PlannedCase] = ()
    error: str | None = None
    unused: Sequence[Unused] = ()

    @property
    def cells(self) -> dict[str, Cells]:
        return {stem: cells for planned in self.cases for stem, cells in planned.cells.items()}


def feature_definitions(workflow: Workflow, options: Options) -> dict[str, str]:
    return {METHOD: str(workflow.method_version), **workflow.function("select", "definitions")(options)}


def select_cases(
    run: Run, dataset: Dataset, participant: Participant, with_edits: bool = True
) -> dict[str, Selected]:
    """A participant's cases, by name."""
    selected = {}
    for name, case in _named_cases(run, participant).items():
        for scan in case.scans:
            dataset.check_name(scan)
        selected[name] = _with_edits(run, participant, name, case) if with_edits else Selected(case)
    return selected


def plan_job(run: Run, dataset: Dataset, label: str, definitions: dict[str, str]) -> Job:
    try:
        participant = dataset.participant(label)
        selected = select_cases(run, dataset, participant, with_edits=not run.options.overwrite)
        cases = [_plan_case(run, participant, name, each, definitions) for name, each in selected.items()]
        if run.workflow.compares_visits:
            cases = _with_changes(run, participant, cases)
        unused = list_unused(participant, [each.case for each in cases])
        unused += [edit for each in selected.values() for edit in each.unused]
        return Job(participant.id, cases, unused=unused)
    except BrainriskError as error:
        return Job(f"sub-{label}", error=str(error))


def visits_recipe(run: Run, visits: Sequence[Visit]) -> Recipe:
    uris = {visit.stem: {role: source_uri(s, run.links) for role, s in visit.scans.items()} for visit in visits}
    return Recipe(
        inputs={uris[v.stem][role]: file_hash(scan.path) for v in visits for role, scan in v.scans.items()},
        facts={visit.stem: {"roles": uris[visit.stem], **visit.facts} for visit in visits},
    )


def outcome_recipe(run: Run, case: Case, extract: Recipe) -> Recipe:
    settings = {"options": run.options.of_stage("outcome"), "upstream": [extract.key]}
    return visits_recipe(run, case.follow_ups).model_copy(update=settings)


def file_hash(path: Path) -> str:
    """For a file that cannot be read, a mark instead; the stage that reads it gives the reason."""
    try:
        read_header(path)
    except TooLargeError:  # refused here, before it is hashed and before a worker starts
        raise
    except BrainriskError:
        return UNREADABLE
    return hash_file(path)


def cell_facts(cells: Mapping[str, Cells], columns: Sequence[str]) -> dict[str, dict[str, str | None]]:
    return {stem: {column: own.get(column) for column in columns} for stem, own in cells.items()}


def report_recipe(run: Run, job: Job) -> Recipe:
    upstream = [__version__, *(planned.recipes["metrics"].key for planned in job.cases)]
    cells = cell_facts(job.cells, TIME_COLUMNS)
    unused = {each.name: run.portable(each.reason) for each in job.unused}
    return Recipe(facts={**cells, "unused": unused}, upstream=upstream)


def finished_report(run: Run, job: Job) -> Manifest | None:
    """The report's manifest, if nothing is left to do for this participant."""
    store = run.store(job.participant_id)
    stages = (store.current(planned.name, *each) for planned in job.cases for each in planned.recipes.items())
    if job.error or run.options.overwrite or outdated_cases(run, job) or not all(stages):
        return None
    return store.current(job.participant_id, "report", report_recipe(run, job))


def outdated_cases(run: Run, job: Job) -> list[str]:
    """Stored cases that the dataset no longer has, apart from those in sessions that this run leaves alone."""
    store, planned = run.store(job.participant_id), {each.name for each in job.cases}
    return [name for name in store.cases() if name not in planned and is_in_scope(run, store.sessions(name))]


def is_in_scope(run: Run, sessions: set[str | None]) -> bool:
    return not run.options.session_label or bool(sessions & set(run.options.session_label))


def _with_changes(run: Run, participant: Participant, cases: Sequence[PlannedCase]) -> list[PlannedCase]:
    """Add the comparisons. A session that --session-label leaves out counts with its stored results."""
    extractions = {each.name: (each.case.visits[0].session, each.recipes["extract"]) for each in cases}
    if run.options.session_label:
        stored = stored_extractions(run.store(participant.id), cases[0].recipes["extract"])
        extractions |= {name: each for name, each in stored.items() if not is_in_scope(run, {each[0]})}
    changes = change_recipes(participant, extractions)
    return [
        replace(each, recipes=_with_metrics({**each.recipes, "change": changes[each.name]}))
        if each.name in changes
        else each
        for each in cases
    ]


def _with_metrics(recipes: Mapping[Stage, Recipe]) -> dict[Stage, Recipe]:
    """The metrics table follows all the other stages."""
    stages: dict[Stage, Recipe] = {stage: recipe for stage, recipe in recipes.items() if stage != "metrics"}
    return stages | {"metrics": Recipe(upstream=[recipe.key for recipe in stages.values()])}


def _named_cases(run: Run, participant: Participant) -> dict[str, Case]:
    cases: list[Case] = run.workflow.function("select")(participant, run.options)
    return {case.visits[0].stem if len(case.visits) == 1 else participant.id: case for case in cases}


def _with_edits(run: Run, participant: Participant, name: str, case: Case) -> Selected:
    """Select the case again, with its edited masks among the participant's given ones."""
    edits = find_edits(run.workflow, run.store(participant.id), [visit.stem for visit in case.visits])
    if not edits:
        return Selected(case)
    scan_hashes = {file_hash(scan.path) for scan in case.scans}
    outdated = [edit for edit in edits if not edit.fits(scan_hashes)]
    paths = [edit.path for edit in edits if edit not in outdated]
    edited = _named_cases(run, participant.with_edited(paths, run.out_dir)).get(name, case)
    unused = unused_edits(edits, outdated, edited, run.out_dir)
    return Selected(edited, edit_hashes(edits), unused, describe_edits(edits, unused, edited, case))


def _plan_case(
    run: Run, participant: Participant, name: str, selected: Selected, definitions: dict[str, str]
) -> PlannedCase:
    case = selected.case
    cells = {visit.stem: participant.cells(visit.session) for visit in case.visits}
    settings = {
        "options": run.extract_options,
        "definitions": definitions,
        "reading": READING_VERSION,
        "edits": selected.edits,
    }
    extract = visits_recipe(run, case.visits).model_copy(update=settings)
    recipes: dict[Stage, Recipe] = {"extract": extract}
    if case.follow_ups:
        recipes["outcome"] = outcome_recipe(run, case, extract)
    if run.catalogue:
        upstream = [extract.key, __version__, *map(" ".join, run.catalogue.ids.items())]
        facts = cell_facts(cells, run.catalogue.table_columns)
        recipes["predict"] = Recipe(facts=facts, options=run.options.of_stage("predict"), upstream=upstream)
    return PlannedCase(name, case, _with_metrics(recipes), cells, selected.findings)
