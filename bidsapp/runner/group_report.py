"""The group report: each study's own sections, then what every cohort gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bidsapp.learning.outliers import MIN_COUNT
from bidsapp.reports.page import Card, Link, Section, Table, join_pages, render
from bidsapp.runner.catalogue import NAME, REASON
from bidsapp.runner.cohort import Gathered
from bidsapp.runner.plan import Run
from bidsapp.runner.profiles import Outliers
from bidsapp.runner.publish import banners
from bidsapp.workflows.contract import Study

Row = Mapping[str, Any]
NOT_EXCLUDED = "A flag excludes no one: open the page, and see whether the scan and its masks are sound."


@dataclass(frozen=True)
class GroupReport:
    run: Run
    gathered: Gathered
    outliers: Outliers
    choices: Sequence[Row]

    def render(self, folder: Path, studies: Mapping[str, Study]) -> str:
        """The HTML of a report that will lie in that folder."""
        cards = [Card(study.answer, name, notes=study.notes) for name, study in studies.items()]
        page = join_pages({name: study.page for name, study in studies.items()})
        to_root = "../" * len(folder.relative_to(self.run.out_dir).parts)
        page = replace(page, sections=[*page.sections, *self._sections(to_root)])
        models = self.run.catalogue.models.values() if self.run.catalogue else ()
        return render(f"Group: {self.run.workflow.title}", cards, page, banners(self.run, models))

    def _sections(self, to_root: str) -> list[Section]:
        has_sessions = any(row["session_id"] for row in self.gathered.rows)

        def who(row: Row) -> dict[str, Any]:
            link = Link(row["participant_id"], to_root + self.run.report_path(row["participant_id"]).name)
            return {"Participant": link} | ({"Session": row["session_id"]} if has_sessions else {})

        flagged = [who(row) | {"Why": row["reason"]} for row in self.outliers.rows]
        keys, reasons = self.run.workflow.key_columns, sorted(self.gathered.left_out.items())
        tables: dict[str, list[dict[str, Any]]] = {
            "Models taken": [who(row) | {"Model": row[NAME], "Why": row[REASON]} for row in self.choices],
            "Left out": [{"Participant": name, "Reason": self.run.portable(reason)} for name, reason in reasons],
            "Participants": [
                who(row) | {"QC": row["qc"], **{name: row[name] for name in keys}, "Notes": row["qc_notes"]}
                for row in self.gathered.rows
            ],
        }
        outliers = Section("Outliers", [NOT_EXCLUDED, Table(flagged)] if flagged else [self._without_outliers()])
        return [outliers, *(Section(title, [Table(rows)]) for title, rows in tables.items() if rows)]

    def _without_outliers(self) -> str:
        if self.outliers.were_sought:
            return "Nobody's measurements or acquisition lie far from the others'."
        return f"None was sought: that takes {MIN_COUNT} participants with comparable scans."
