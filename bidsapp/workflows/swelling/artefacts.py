"""Spoiled slices, which are mended, and clipping, motion and wrap-around, which are named."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from bidsapp.datasets.atlas_heads import reference_head
from bidsapp.imaging import slices
from bidsapp.imaging.clipping import clipped_share
from bidsapp.imaging.grids import every_few_voxels, resample_mask, smooth
from bidsapp.imaging.head_artefacts import folded_share, motion_ghosts, slice_jumps_mm, wrapped_axes
from bidsapp.imaging.heads import HEAD_GRID
from bidsapp.imaging.image import Array, Image
from bidsapp.workflows.contract import Finding
from bidsapp.workflows.swelling.checks import graded

# Pairs are the limits at which to warn and to fail.
CLIPPED_SHARE = (0.005, 0.25)
MAX_GHOSTS = 0.06
# Of any one slice, and of the typical one.
MAX_JUMP_MM, MAX_USUAL_JUMP_MM = 4, 1.2
MAX_FOLDED_SHARE = 0.01
# The reference head is brighter than this, apart from bone, which a blur fills in.
HEAD_LEVEL = 0.15
# Keeps the pixels of the masks that the checks make to about this size.
PIXEL_MM = 2.0
# Of the largest slice. A smaller one may run along the skull, and be dark for that.
MIN_AREA_SHARE = 0.6
# The midline of a sagittal scan is this wide. Its fluid makes a whole slice dark on a T1w.
MIDLINE_MM = 5


def mend_slices(contrast: str, scan: Image) -> tuple[Image, list[Finding]]:
    """Fill in slices without signal, and brighten dark ones."""
    stack = slices.to_stack(scan)
    tissue = slices.find_tissue(stack)
    areas = tissue.sum(axis=(1, 2), keepdims=True)
    tissue &= areas >= MIN_AREA_SHARE * areas.max()
    stack, lost = slices.fill_dropped(stack, tissue)
    offsets, faults = slices.find_offsets(stack, tissue)
    # On a T2w it is fluid that makes a slice bright.
    offsets = np.minimum(offsets, 0)
    if contrast == "T1w" and slices.acquired_axis(scan) == 0:
        middle = np.average(np.arange(len(stack)), weights=tissue.sum(axis=(1, 2)) + 1e-9)
        offsets[np.abs(np.arange(len(stack)) - middle) * scan.spacing_mm[0] < MIDLINE_MM] = 0
    dark = [fault for fault in faults if offsets[list(fault.slices)].any()]
    if not (lost or dark):
        return scan, []
    findings = []
    if lost:
        findings.append(Finding("warn", f"the {contrast} has {slices.describe_faults(lost)}"))
    if dark:
        findings.append(Finding("warn", f"the {contrast} has {slices.describe_faults(dark)}, now evened out"))
    return slices.from_stack(stack * np.exp(-offsets)[:, None, None], scan), findings


def check_artefacts(contrast: str, scan: Image, brain: Image, to_standard: Array) -> Iterator[Finding]:
    values = scan.data[brain.data]
    level = float(np.median(values))
    clipped = clipped_share(values)
    yield from graded(
        clipped, CLIPPED_SHARE, f"the {contrast} is clipped: {clipped:.1%} of its brain is saturated"
    )

    coarse, own_brain = (_with_coarse_pixels(each, slices.acquired_axis(scan)) for each in (scan, brain))
    head, around_head, around_brain = _standard_masks()
    wraps = [folded_share(own_brain, head, to_standard, axis) for axis in wrapped_axes(scan, level)]
    if (share := max(wraps, default=0)) > MAX_FOLDED_SHARE:
        yield Finding("warn", f"the {contrast} has wrap-around, which lies on about {share:.0%} of the brain")
        return  # the wrapped part would pass for motion

    ghosts = motion_ghosts(coarse, resample_mask(around_head, coarse, to_standard), to_standard, level)
    if ghosts > MAX_GHOSTS:
        yield Finding("warn", f"motion has left ghosts in the {contrast}, with {ghosts:.0%} of the brain's signal")
    jumps_mm = slice_jumps_mm(coarse, resample_mask(around_brain, coarse, to_standard), level)
    if jumps_mm.size and (jumps_mm.max() > MAX_JUMP_MM or np.median(jumps_mm) > MAX_USUAL_JUMP_MM):
        yield Finding("warn", f"motion has shifted slices of the {contrast} by {jumps_mm.max():.0f} mm or more")


def _with_coarse_pixels(image: Image, slice_axis: int) -> Image:
    steps = np.maximum((PIXEL_MM / image.spacing_mm).astype(int), 1)
    steps[slice_axis] = 1
    return every_few_voxels(image, steps)


@cache
def _standard_masks() -> tuple[Image, Image, Image]:
    """The reference head, the same with room for a larger face and neck, and its brain with room for a scalp."""
    reference = reference_head().on(HEAD_GRID)
    head = HEAD_GRID.with_data(smooth(reference.t1w, 4).data > HEAD_LEVEL)
    around_head = HEAD_GRID.with_data(smooth(head, 6).data > 0.05)
    return head, around_head, HEAD_GRID.with_data(smooth(reference.brain, 12).data > 0.02)
