"""Masks that the user has edited in the output folder. They stay where they are, and become inputs."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bidsapp.datasets.derivatives import image_path
from bidsapp.datasets.edits import find_edit, is_mask_path, read_stamp, saved_copies, sidecar_path
from bidsapp.datasets.hashes import hash_file
from bidsapp.datasets.index import Unused
from bidsapp.datasets.set_aside import set_aside
from bidsapp.runner.store import Store
from bidsapp.runner.unstamped import infer_stamps
from bidsapp.workflows import Workflow
from bidsapp.workflows.contract import Case, Finding

OTHER_SCAN = "the scan has changed since; if the mask still fits, give it with --derivatives"
NO_INPUT = "the workflow takes no such mask as an input for these scans"


@dataclass(frozen=True)
class Edit:
    stem: str
    path: Path
    # The SHA-256 of the scan that the mask was first made for, if that is known.
    scan_hash: str | None

    def fits(self, scan_hashes: Iterable[str]) -> bool:
        """Whether it was drawn on one of these scans. On a scan that replaced it, it would be misplaced."""
        return self.scan_hash is None or self.scan_hash in scan_hashes


def find_edits(workflow: Workflow, store: Store, stems: Iterable[str]) -> list[Edit]:
    """The edited masks of these visits."""
    edits, inferred = [], infer_stamps(store)
    for stem, path in _mask_paths(workflow, store, stems):
        stamp = read_stamp(path) or inferred.get(path)
        if edited := find_edit(path, stamp):
            edits.append(Edit(stem, edited, stamp.scan_hash if stamp else None))
    return edits


def set_edits_aside(workflow: Workflow, store: Store, stems: Iterable[str]) -> None:
    for _, path in _mask_paths(workflow, store, stems):
        if find_edit(path, read_stamp(path)):
            for each in filter(Path.exists, [*saved_copies(path), sidecar_path(path)]):
                set_aside(store.out_dir, each)


def edit_hashes(edits: Iterable[Edit]) -> dict[str, str]:
    """By file name, for a recipe."""
    return {edit.path.name: hash_file(edit.path) for edit in edits}


def unused_edits(edits: Iterable[Edit], outdated: Collection[Edit], case: Case, out_dir: Path) -> list[Unused]:
    """The edits that a case does not read. `outdated` are those that fit none of its scans."""
    used = {scan.path for scan in case.scans}
    return [
        Unused(edit.path, out_dir, OTHER_SCAN if edit in outdated else NO_INPUT)
        for edit in edits
        if edit.path not in used
    ]


def describe_edits(
    edits: Sequence[Edit], unused: Iterable[Unused], case: Case, without_edits: Case
) -> dict[str, list[Finding]]:
    """By stem, what became of each edit in a case, and of the masks from --derivatives that they displace."""
    reasons = {each.path: each.reason for each in unused}
    findings: dict[str, list[Finding]] = {}
    for edit in edits:
        if edit.path in reasons:
            finding = Finding(
                "warn", f"{edit.path.name} was edited and is kept, but not used: {reasons[edit.path]}"
            )
        else:
            finding = Finding("pass", f"{edit.path.name} was edited, and is used as your own")
        findings.setdefault(edit.stem, []).append(finding)
    for scan in without_edits.scans:
        if scan.origin == "given" and scan.is_mask and scan not in case.scans:
            text = f"{scan.relative_path} from --derivatives gives way to the edited mask"
            findings[edits[0].stem].append(Finding("warn", text))
    return findings


def _mask_paths(workflow: Workflow, store: Store, stems: Iterable[str]) -> list[tuple[str, Path]]:
    """Each visit with the path of each of its masks that exists."""
    paths = [(stem, image_path(store.out_dir, stem, name)) for stem in stems for name in workflow.images]
    return [(stem, path) for stem, path in paths if is_mask_path(path) and saved_copies(path)]
