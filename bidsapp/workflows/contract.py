"""What passes between the runner and a workflow. Stages return values; only the runner stores them.

==========  ======================================================================================
module      functions
==========  ======================================================================================
`select`    Paths and metadata only, with no heavy import.
            has_inputs(Participant) -> bool, whether there is anything to work on;
            fits(Participant) -> bool, whether to infer this workflow when none is named;
            select(Participant, Options) -> list[Case], at least one, or it raises;
            definitions(Options) -> dict[str, str], the settings that give the features their meaning
`extract`   extract(Case, Context) -> list[Result], one for each of the case's visits
`outcome`   outcome(Case, list[Result], Context) -> list[Result]; called when the case has follow-ups
`predict`   predict(list[Result], Model, Options) -> list[Result];
            columns(Model) -> dict, the dictionary entries of the metrics that it adds;
            missing_inputs(Result, Model) -> list[str], what keeps the model from predicting for this visit;
            used_inputs(Result, Model) -> list[str], the maps, biomarkers and columns that it would read
`change`    change(Result, History) -> Result; called for a workflow that compares visits, on all but the first
`train`     train(Cohort, Options) -> Study; validate(Cohort, Model, Options) -> Study
`report`    report(list[Result], Model | None, Options) -> Page; answer(Result, Model | None) -> Answer
`profile`   The numbers that `group` compares (see `quantities.py`).
            measures(Result) -> Profile, for outliers; features(Result, Model) -> Profile, for the shift;
            occasions(list[Result], Model | None) -> dict, by stem: only visits with the same words are compared
==========  ======================================================================================

`outcome`, `predict` and `change` get the results that passed their checks and return only what they add.
A mask that the user has edited in the output folder reaches `select` as a given one, under its own name.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from bidsapp.datasets.tables import Cells
from bidsapp.reports.page import Answer, Page
from bidsapp.workflows.options import Options

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

    from bidsapp.datasets.index import Participant, Scan
    from bidsapp.imaging.image import Image
    from bidsapp.learning.model_file import Model

WorkflowOptions = TypeVar("WorkflowOptions", bound=Options)
Verdict = Literal["pass", "warn", "fail"]
Value = bool | int | float | str | None


@dataclass(frozen=True)
class Visit:
    """The inputs of one session. A stage is redone when these files or facts change."""

    stem: str
    session: str | None
    # By role. Outputs are stored in the axis order of the first.
    scans: Mapping[str, Scan]
    # Whatever else the stage reads from the dataset, as JSON: sidecar values, b-values, table cells.
    facts: Mapping[str, Any] = field(default_factory=dict)
    # Inputs that it can do without, for a dry run to list.
    missing: Sequence[str] = ()


@dataclass(frozen=True)
class Case:
    """Visits that are extracted together, and the inputs of their outcome."""

    visits: Sequence[Visit]
    follow_ups: Sequence[Visit] = ()
    # Why files were not chosen, where only the workflow can tell. `unused.py` explains the rest.
    passed_over: Mapping[Path, str] = field(default_factory=dict)

    @property
    def scans(self) -> list[Scan]:
        return [scan for visit in (*self.visits, *self.follow_ups) for scan in visit.scans.values()]


@dataclass(frozen=True)
class Context(Generic[WorkflowOptions]):
    options: WorkflowOptions
    # The participant's own. It does not follow --random-seed, so that another seed redoes no stored stage.
    seed: int
    # Like the built-in `map`, on the CPUs that other participants leave spare.
    map: Callable[..., Iterable[Any]] = map


@dataclass(frozen=True)
class Finding:
    """The result of a check. One at level `pass` is a note that leaves the verdict alone."""

    level: Verdict
    text: str


@dataclass(frozen=True)
class Result:
    """What stages found for one visit. Stored images come back as float32, and masks as bool."""

    stem: str
    session: str | None
    metrics: Mapping[str, Value] = field(default_factory=dict)
    images: Mapping[str, Image] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    # JSON for later stages and the report. `columns` describes the metrics that depend on an option.
    details: Mapping[str, Any] = field(default_factory=dict)
    # From the sessions table and participants.tsv, filled in by the runner and never stored. An edit redoes a
    # prediction if the column is in `Model.table_columns`, and a report if it holds a visit's time.
    cells: Cells = field(default_factory=Cells)

    @property
    def participant_id(self) -> str:
        return self.stem.split("_")[0]

    @property
    def identity(self) -> dict[str, Any]:
        """The first two cells of a table's row."""
        return {"participant_id": self.participant_id, "session_id": self.session and f"ses-{self.session}"}

    @property
    def qc(self) -> Verdict:
        levels = {finding.level for finding in self.findings}
        return "fail" if "fail" in levels else "warn" if "warn" in levels else "pass"

    @property
    def failure(self) -> str:
        return "; ".join(finding.text for finding in self.findings if finding.level == "fail")


@dataclass(frozen=True)
class History:
    """What came before a visit."""

    # The latest visit that passed its checks, and the minutes since.
    earlier: Result | None = None
    minutes: float = 0
    # Why the order of the visits is not known, if it is not.
    unordered: str | None = None


@dataclass(frozen=True)
class Member:
    """A participant with the results that passed their checks."""

    participant: Participant
    results: Sequence[Result]


@dataclass(frozen=True)
class Cohort:
    members: Sequence[Member]
    # The feature definitions that all members share, for the model file.
    definitions: Mapping[str, str]
    simulated: bool


@dataclass(frozen=True)
class Study:
    """What `group` found. Without outcomes there is no model, and the answer says why."""

    answer: Answer
    page: Page = field(default_factory=Page)
    model: Model | None = None
    # By file name without `.tsv`: `predictions`, `performance` and any others.
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    # Reasons, by participant or stem.
    left_out: Mapping[str, str] = field(default_factory=dict)
    # (stem, name, image), made one at a time so that a cohort's maps need not fit in memory.
    images: Iterable[tuple[str, str, Image]] = ()
    # Maps of the whole cohort in standard space, by their name in `Workflow.images`.
    group_images: Mapping[str, Image] = field(default_factory=dict)
    # The stems that the saved model was fitted to. The runner adds a summary of them to the model.
    trained_on: Collection[str] = ()
    # Shown under the answer.
    notes: Sequence[str] = ()
