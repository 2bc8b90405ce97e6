"""The user's own masks, brought to the acute DWI."""

from bidsapp.datasets.nifti import read_mask
from bidsapp.datasets.outlines import OUTLINE, SCAN
from bidsapp.fate.follow_up import move_follow_up, place_outline
from bidsapp.imaging.image import Image
from bidsapp.workflows.contract import Visit
from bidsapp.workflows.found import Found
from bidsapp.workflows.stroke.anatomy import REGISTRATION_MM, Anatomy

# What `mask_source` calls the mask in each role.
NAMES = {
    "brain_mask": "brain",
    "tissue_mask": "tissue",
    "white_matter_mask": "nawm",
    "core_outline": "lesion",
    "hypoperfusion_outline": "hypoperfusion",
    "aif_mask": "aif",
}
MIN_SHARE_INSIDE = 0.9


def mask_source(visit: Visit, *others: str) -> str:
    given = [name for role, name in NAMES.items() if role in visit.scans]
    return ", ".join([*given, *others]) or "automatic"


def read_given_mask(found: Found, visit: Visit, anatomy: Anatomy, role: str, drawn_on: str = "") -> Image | None:
    """The mask in that role, if there is one, in the anatomy's box. It may reach past our brain mask.

    It is placed by its header, or through the scan in the role `drawn_on`.
    """
    if role not in visit.scans:
        return None
    scan = visit.scans[role]
    outline, brain = read_mask(scan.path), anatomy.restore(anatomy.brain)
    if drawn_on in visit.scans and not outline.shares_lattice(brain):
        scans = {OUTLINE: scan, SCAN: visit.scans[drawn_on]}
        moved = move_follow_up(scans, anatomy.restore(anatomy.reference), brain, REGISTRATION_MM)
        placed, share = moved.infarct, moved.share_inside
    else:
        placed, share = place_outline(outline, brain, scan.path)
    if share < MIN_SHARE_INSIDE:
        found.warn(f"{1 - share:.0%} of {scan.path.name} lies outside the brain")
    return anatomy.brain.with_data(placed.data[anatomy.box])
