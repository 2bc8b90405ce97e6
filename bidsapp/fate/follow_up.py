"""Outlines moved to the acute grid, a later session's through that session's scan."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsapp.datasets.diffusion import Mend
from bidsapp.datasets.index import Scan
from bidsapp.datasets.nifti import read_mask, read_series
from bidsapp.datasets.outlines import OUTLINE, SCAN
from bidsapp.errors import DataError, naming
from bidsapp.imaging.grids import resample, resample_mask
from bidsapp.imaging.image import Array, Image, volume_ml
from bidsapp.imaging.registration import register

MIN_SHARE_INSIDE = 0.2
# So few slices on the acute grid were cut from scans that were aligned before.
MAX_CUT_SLICES = 4


@dataclass(frozen=True)
class FollowUp:
    """On the acute grid. There is no scan where the outline already lay there."""

    infarct: Image
    scan: Image | None
    # The share of the outline's volume that lies in the acute brain.
    share_inside: float


def move_follow_up(
    scans: Mapping[str, Scan], acute: Image, brain: Image, spacing_mm: float, mend: Mend = lambda image: image
) -> FollowUp:
    """Align the follow-up's scan to the `acute` one at a working resolution, and bring the outline along.

    A scanner can give two sessions the same grid, so an outline on the acute scan's voxels is trusted to
    lie there only if it is our own, or its session has no scan, or one with other voxels.
    """
    path = scans[OUTLINE].path
    outline = mend(read_mask(path))
    later = None
    if SCAN in scans:
        series = read_series(scans[SCAN].path)
        later = mend(series.with_data(series.data.mean(axis=3)))
    is_on_later = later is not None and outline.shares_lattice(later)
    if scans[OUTLINE].is_edited or (outline.shares_lattice(acute) and not is_on_later):
        infarct, share = place_outline(outline, brain, path)
        return FollowUp(infarct, None, share)
    if later is None:
        raise DataError(f"{path}: not on the acute grid, and its session has no scan to align it by")
    is_cut_out = later.shares_grid(acute) and min(acute.shape) <= MAX_CUT_SLICES
    with naming(scans[SCAN].path):
        transform = None if is_cut_out else register(acute, brain, later, spacing_mm)
    infarct, share = place_outline(outline, brain, path, transform)
    return FollowUp(infarct, resample(later, acute, transform), share)


def place_outline(
    outline: Image, brain: Image, path: Path, to_outline: Array | None = None
) -> tuple[Image, float]:
    """An outline on the brain's grid, and the share of its volume that lies in the brain."""
    placed = resample_mask(outline, brain, to_outline)
    if not outline.data.any():
        return placed, 1.0
    inside_ml = float(np.sum(resample(outline, brain, to_outline).data[brain.data])) * brain.voxel_ml
    share = min(inside_ml / volume_ml(outline), 1.0)
    if share < MIN_SHARE_INSIDE:
        raise DataError(f"{path}: only {share:.0%} of the outline lies in the brain of the acute scan")
    return placed, share
