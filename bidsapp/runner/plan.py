"""What a run is asked to do for each participant, and which stored results still answer it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bidsapp import __version__
from bidsapp.datasets.derivatives import known_links, source_uri
from bidsapp.datasets.index import Dataset, Participant
from bidsapp.datasets.nifti import read_header
from bidsapp.datasets.tables import Cells
from bidsapp.datasets.times import TIME_COLUMNS
from bidsapp.errors import BrainriskError, TooLargeError
from bidsapp.learning.model_file import METHOD
from bidsapp.runner.catalogue import Catalogue
from bidsapp.runner.store import Manifest, Recipe, Stage, Store
from bidsapp.workflows import Workflow
from bidsapp.workflows.contract import Case, Visit
from bidsapp.workflows.options import Options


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
    def reachable_inputs(self) -> dict[str, Path]:
        """The datasets that stored results may cite, by name. A container may not see an earlier run's."""
        return {name: root for name, root in known_links(self.out_dir, self.links).items() if root.is_dir()}

    def report_path(self, name: str) -> Path:
        return self.out_dir / f"{name}_{self.workflow.name}.html"

    def store(self, participant_id: str) -> Store:
        return Store(self.out_dir, self.workflow.name, participant_id)


@dataclass(frozen=True)
class PlannedCase:
    name: str
    case: Case
    # The stages that this case needs, in order.
    recipes: Mapping[Stage, Recipe]
    # By stem.
    cells: Mapping[str, Cells] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One participant's work, or the reason why there is none."""

    participant_id: str
    cases: Sequence[PlannedCase] = ()
    error: str | None = None

    @property
    def cells(self) -> dict[str, Cells]:
        return {stem: cells for planned in self.cases for stem, cells in planned.cells.items()}


def feature_definitions(workflow: Workflow, options: Options) -> dict[str, str]:
    return {METHOD: str(workflow.method_version), **workflow.function("select", "definitions")(options)}


def select_cases(run: Run, dataset: Dataset, participant: Participant) -> dict[str, Case]:
    cases: list[Case] = run.workflow.function("select")(participant, run.options)
    for case in cases:
        for visit in (*case.visits, *case.follow_ups):
            for scan in visit.scans.values():
                dataset.check_name(scan)
    return {case.visits[0].stem if len(case.visits) == 1 else participant.id: case for case in cases}


def plan_job(run: Run, dataset: Dataset, label: str, definitions: dict[str, str]) -> Job:
    try:
        participant = dataset.participant(label)
        cases = select_cases(run, dataset, participant).items()
        return Job(participant.id, [_plan_case(run, participant, name, case, definitions) for name, case in cases])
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
        return "unreadable"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cell_facts(cells: Mapping[str, Cells], columns: Sequence[str]) -> dict[str, dict[str, str | None]]:
    return {stem: {column: own.get(column) for column in columns} for stem, own in cells.items()}


def report_recipe(run: Run, job: Job) -> Recipe:
    upstream = [__version__, *(planned.recipes["metrics"].key for planned in job.cases)]
    return Recipe(facts=cell_facts(job.cells, (*TIME_COLUMNS, *run.workflow.report_columns)), upstream=upstream)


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


def _plan_case(
    run: Run, participant: Participant, name: str, case: Case, definitions: dict[str, str]
) -> PlannedCase:
    cells = {visit.stem: participant.cells(visit.session) for visit in case.visits}
    settings = {"options": run.options.of_stage("extract"), "definitions": definitions}
    extract = visits_recipe(run, case.visits).model_copy(update=settings)
    recipes: dict[Stage, Recipe] = {"extract": extract}
    if case.follow_ups:
        recipes["outcome"] = outcome_recipe(run, case, extract)
    if run.catalogue:
        upstream = [extract.key, __version__, *map(" ".join, run.catalogue.ids.items())]
        facts = cell_facts(cells, run.catalogue.table_columns)
        recipes["predict"] = Recipe(facts=facts, options=run.options.of_stage("predict"), upstream=upstream)
    recipes["metrics"] = Recipe(upstream=[recipe.key for recipe in recipes.values()])
    return PlannedCase(name, case, recipes, cells)
