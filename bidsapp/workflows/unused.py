"""The images that were found and not used, each with the reason. It is the same for every workflow."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from bidsapp.datasets.contrasts import why_not_t2_weighted
from bidsapp.datasets.diffusion import KINDS
from bidsapp.datasets.index import Participant, Scan, Unused
from bidsapp.datasets.outlines import is_lesion_outline
from bidsapp.datasets.perfusion import MAP_SUFFIXES, SERIES_SUFFIXES
from bidsapp.errors import BrainriskError
from bidsapp.workflows.contract import Case

DIFFUSION_SUFFIXES = {"dwi", *KINDS}
PERFUSION_SUFFIXES = {*SERIES_SUFFIXES, *(suffix for each in MAP_SUFFIXES.values() for suffix in each)}


def list_unused(participant: Participant, cases: Iterable[Case]) -> list[Unused]:
    """Every image of a participant that none of their cases reads, in order of path."""
    used: list[Scan] = []
    reasons: dict[Path, str] = {}
    for case in cases:
        used += [scan for visit in (*case.visits, *case.follow_ups) for scan in visit.scans.values()]
        reasons.update(case.passed_over)
    unused = [
        Unused(scan.path, scan.root, reasons.get(scan.path) or _reason(scan, participant, used))
        for scan in participant.scans
    ]
    # A folder that is given twice holds each of its files twice.
    by_path = {each.path: each for each in (*participant.skipped, *unused)}
    return [by_path[path] for path in sorted(by_path.keys() - {scan.path for scan in used})]


def _reason(scan: Scan, participant: Participant, used: Sequence[Scan]) -> str:
    in_session = [each for each in used if each.session == scan.session]
    if not scan.is_native:
        return f"space-{scan.entities['space']} is not the space of this participant's scans"
    if scan.entities.get("part", "mag") != "mag":
        return "it is not a magnitude image"
    if all(each.is_mask for each in participant.scans if each.session == scan.session):
        return "its session has no scan" if scan.session else "its name lacks the session"
    if not in_session:
        return "its session is not used"
    if rival := _rival(scan, in_session):
        return f"{rival.path.name} is used instead"
    if scan.suffix.lower() == "t2w":
        with suppress(BrainriskError):
            if reason := why_not_t2_weighted(scan.metadata()):
                return reason
    if not scan.is_mask:
        return "the workflow does not need it"
    if scan.origin != "given" and not is_lesion_outline(scan):
        return "it is not named as a lesion outline, and other masks are read only from --derivatives"
    return "the workflow takes no mask of this name from this session"


def _rival(scan: Scan, used: Sequence[Scan]) -> Scan | None:
    """The image that serves the same purpose; one with the same suffix if there is one."""
    rivals = [each for each in used if _purpose(each) == _purpose(scan)]
    return min(rivals, key=lambda each: each.suffix != scan.suffix, default=None)


def _purpose(scan: Scan) -> Hashable:
    suffix = scan.suffix.lower()
    if suffix in DIFFUSION_SUFFIXES:
        return "diffusion"
    if suffix in PERFUSION_SUFFIXES:
        return "perfusion"
    if is_lesion_outline(scan) or scan.entities.get("label") == "core":
        return "lesion"
    return (scan.entities.get("label"), scan.entities.get("desc")) if scan.is_mask else suffix
