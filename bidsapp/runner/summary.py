"""What a run returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Reading:
    """The answer for one visit, or for one group study."""

    name: str
    answer: str
    detail: str = ""
    qc: str | None = None
    notes: tuple[str, ...] = ()
    # A visit's row of the metrics table.
    metrics: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Summary:
    workflow: str
    readings: list[Reading] = field(default_factory=list)
    reports: list[Path] = field(default_factory=list)
    models: list[Path] = field(default_factory=list)
    # Reasons by participant: those that failed at the participant level, and those that `group` left out.
    # A failure of `group` is a study that gave no model to replace the saved one.
    failures: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    # From `group`, by visit: what sets it apart from the cohort.
    outliers: dict[str, list[str]] = field(default_factory=dict)
    # Where the user's files went that this run moved out of its way.
    set_aside: list[Path] = field(default_factory=list)
    # From a dry run, by visit: the files that would be used for each role, and what is missing.
    inputs: dict[str, dict[str, Path]] = field(default_factory=dict)
    missing: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # From a dry run, by participant: why each other image is not used.
    unused: dict[str, dict[Path, str]] = field(default_factory=dict)
    # From a dry run: the labels of those with work left to do.
    unfinished: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return 1 if self.failures else 0
