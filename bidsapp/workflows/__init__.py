"""The table of workflows. Each is a package with the modules that `contract.py` describes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from bidsapp.workflows.options import Options

NAMES = ("swelling", "stroke", "rodent")


@dataclass(frozen=True)
class Workflow:
    """What is known about a workflow without importing anything heavy."""

    name: str
    title: str
    # The least that a participant must have, in words.
    needs: str
    options: type[Options]
    # Raise it when a change moves extracted numbers, and say what changed in `method_changes`.
    # Stored results are then redone, and an older model predicts with a warning.
    method_version: int
    # Each metrics column that `extract` fills, in order, with its entry in the JSON dictionary.
    columns: Mapping[str, Mapping[str, Any]]
    # The few that the group report lists.
    key_columns: tuple[str, ...]
    # Each image that a stage may return, such as `anat/desc-brain_mask`, with its sidecar.
    images: Mapping[str, Mapping[str, Any]]
    learners: tuple[str, ...]
    # A metric that survives some failed checks. Where it has a value, `answer` gets the failed result too.
    sturdy_column: str | None = None
    # For a workflow whose scans are part of any study: the start of the table columns that mark a study as its
    # own. Without them it is not inferred if another workflow fits as many participants.
    marker_column: str | None = None
    # Whether each visit, a case of its own, is compared with the one before.
    compares_visits: bool = False
    # By method version, what it changed, as a clause for that warning: "the core is found by a network".
    method_changes: Mapping[int, str] = field(default_factory=dict)

    def function(self, module: str, name: str | None = None) -> Callable[..., Any]:
        """A stage's function, imported only now, so that a run loads no more than it uses."""
        return getattr(import_module(f"{__name__}.{self.name}.{module}"), name or module)

    def changes_since(self, method_version: int) -> list[str]:
        """What has changed in the method after that version, oldest first."""
        return [change for version, change in sorted(self.method_changes.items()) if version > method_version]


def load_workflow(name: str) -> Workflow:
    return import_module(f"{__name__}.{name}").WORKFLOW


def column(description: str, units: str | None = None) -> dict[str, str]:
    return {"Description": description} | ({"Units": units} if units else {})
