"""Finding the masks that people drew, under the names of BIDS and of public stroke datasets."""

from typing import Any

from bidsapp.datasets.index import DIFFUSION_SPACES, Origin, Participant, Scan
from bidsapp.datasets.nifti import read_header, share_lattice

OUTLINE, SCAN = "final_outline", "follow_up_scan"
ANY_ORIGIN: tuple[Origin, ...] = ("given", "found", "raw")
# Best first. SOOP's `lesion` includes old infarcts, so its `lesionAcute` wins.
LESION_NAMES: tuple[tuple[str, dict[str, Any]], ...] = (
    ("mask", {"desc": "lesionAcute"}),
    ("mask", {"label": "lesion"}),
    ("mask", {"label": "L"}),
    ("mask", {"desc": "lesion"}),
    ("lesion-msk", {}),
    ("msk", {}),
)
# The scans that a late infarct is drawn on, likeliest first.
DRAWN_ON = ("FLAIR", "T2w", "trace", "dwi", "ADC", "T1w")


def find_lesion(participant: Participant, session: str | None) -> Scan | None:
    outlines = (
        scan
        for origin in ANY_ORIGIN
        for suffix, entities in LESION_NAMES
        for scan in participant.find(session, suffix, origins=[origin], **entities)
    )
    # Where SOOP has an old infarct and no `lesionAcute`, its `lesion` is that old one.
    has_old = bool(participant.find(session, "mask", origins=ANY_ORIGIN, desc="lesionChronic"))
    return next((scan for scan in outlines if not (has_old and scan.entities.get("desc") == "lesion")), None)


def is_lesion_outline(scan: Scan) -> bool:
    return any(
        scan.suffix.lower() == suffix and entities.items() <= scan.entities.items()
        for suffix, entities in LESION_NAMES
    )


def has_chronic_name(outline: Scan) -> bool:
    """Whether it is named as the chronic lesions of ARC are: the T2w's whole name, and then its own."""
    return outline.name.endswith("_T2w_desc-lesion_mask")


def find_given_mask(participant: Participant, session: str | None, **entities: str) -> Scan | None:
    """A mask from `--derivatives`, such as the one with `desc="brain"`. One beside the DWI comes first."""
    masks = participant.find(session, "mask", origins=["given"], **entities)
    return min(masks, key=lambda scan: (not scan.is_edited, scan.path.parent.name == "anat"), default=None)


def find_drawn_on(participant: Participant, outline: Scan) -> list[Scan]:
    """The scans of an outline's session that it may have been drawn on, likeliest first."""
    scans = [scan for suffix in DRAWN_ON for scan in participant.find(outline.session, suffix, origins=ANY_ORIGIN)]
    return sorted(scans, key=lambda scan: _evidence(outline, scan), reverse=True)


def follow_up_scans(participant: Participant, session: str | None) -> dict[str, Scan]:
    """By role, a session's lesion outline and the scan that it was drawn on; empty without an outline."""
    outline = find_lesion(participant, session)
    if outline is None:
        return {}
    scans = find_drawn_on(participant, outline)
    return {OUTLINE: outline} | ({SCAN: scans[0]} if scans else {})


def _evidence(outline: Scan, scan: Scan) -> tuple[bool, ...]:
    """The signs that an outline was drawn on a scan, strongest first."""
    is_on_voxels = share_lattice(outline.path, scan.path)
    is_diffusion = scan.suffix.lower() in DIFFUSION_SPACES
    return (
        # ARC repeats the scan's whole name in the outline's.
        outline.name.startswith(scan.name),
        is_on_voxels,
        is_on_voxels and _shape(outline) == _shape(scan),
        is_diffusion if outline.space in DIFFUSION_SPACES else outline.space == scan.suffix.lower(),
        is_diffusion and outline.path.parent.name == "dwi",
        scan.origin == "raw",
    )


def _shape(scan: Scan) -> list[int]:
    """In any order of the axes."""
    return sorted(read_header(scan.path).get_data_shape()[:3])
