"""Where the brain and its midline lie at one time point, and how that relates to the animal's others."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from bidsapp.datasets.index import Scan
from bidsapp.datasets.nifti import stored_axes
from bidsapp.errors import DataError
from bidsapp.imaging.diffusion import Diffusion
from bidsapp.imaging.grids import field_of_view, resample_mask, smooth
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.in_plane import plane_axes
from bidsapp.imaging.midline import Midline, find_midline
from bidsapp.imaging.registration import register
from bidsapp.imaging.rodent_brain import find_rodent_brain, width_mm
from bidsapp.learning.metrics import dice
from bidsapp.workflows.contract import Finding

# From a mouse pup's brain in coronal slices to a large rat's in horizontal ones.
BRAIN_WIDTH_MM = (4, 19)
WORKING_VOXELS_ACROSS = 30
# The scale of a coil's falloff, and the share of the peak under which an image is not brightened further.
FALLOFF_MM, AIR_SHARE = 2.0, 0.1
# In Dice of two time points' brain masks.
MIN_OVERLAP, CLEARLY_BETTER = 0.85, 0.01
UNALIGNED = "it could not be aligned to the animal's other scans; check that it is the same head, and the masks"
# One minus the Dice of a real brain and its mirror image.
USUAL_ASYMMETRY = 0.045


@dataclass(frozen=True)
class Head:
    """In true millimetres. `from_reference` maps the reference time point's points to this one's."""

    anatomy: Image
    brain: Image
    is_drawn: bool
    midline: Midline
    from_reference: Array | None
    findings: Sequence[Finding] = ()
    # Whether it is not the reference, and was aligned to that.
    is_aligned: bool = False

    def brain_on(self, grid: Image, to_grid: Array) -> Image:
        return resample_mask(self.brain, grid, np.linalg.inv(to_grid))


def locate_head(diffusion: Diffusion, drawn: Image | None, reference: Head | None) -> Head:
    """The reference lends its midline, and a user's brain mask if this time point has none."""
    assert diffusion.adc is not None
    anatomy = even_out(diffusion.b0 or diffusion.adc)
    transform = _align(reference, anatomy) if reference else None
    if drawn is None and reference and reference.is_drawn and transform is not None:
        drawn = reference.brain_on(anatomy, transform)
    brain = drawn or find_rodent_brain(diffusion)
    if not BRAIN_WIDTH_MM[0] <= width_mm(brain) <= BRAIN_WIDTH_MM[1]:
        raise DataError(
            f"the brain seems {width_mm(brain):.1f} mm wide, which is no rat's or mouse's; "
            "check the voxel size, or give a brain mask with --derivatives"
        )
    head = partial(Head, anatomy, brain, drawn is not None)
    if reference is None:
        return head(_midline(diffusion.adc, brain), np.eye(4))
    if (transform := _confirm(reference, brain, transform)) is None:
        return head(_midline(diffusion.adc, brain), None, [Finding("warn", UNALIGNED)])
    return head(reference.midline.moved(transform), transform, is_aligned=True)


def even_out(image: Image) -> Image:
    """Without the coil's falloff, which stays put when the head moves and so holds an alignment back."""
    magnitude = image.with_data(np.maximum(image.data, 0))
    falloff = smooth(magnitude, FALLOFF_MM).data
    return image.with_data(magnitude.data / (falloff + AIR_SHARE * falloff.max()))


def working_spacing_mm(brain: Image) -> float:
    return width_mm(brain) / WORKING_VOXELS_ACROSS


def keep_slices(brain: Image, ranges: Sequence[range], source: Scan) -> Image:
    """Slices are counted from 1 in the order of the source file, as its viewers show them."""
    if not ranges:
        return brain
    axis, count = brain.slice_axis, brain.shape[brain.slice_axis]
    if (last := max(each[-1] for each in ranges)) > count:
        raise DataError(f"--slices goes to {last}, but it has {count} slices")
    direction = int(dict(stored_axes(source.path).tolist())[axis])
    wanted = np.isin(np.arange(1, count + 1), np.concatenate(ranges))[::direction]
    kept = brain.data & np.expand_dims(wanted, [other for other in range(3) if other != axis])
    if not kept.any():
        raise DataError("the slices that --slices names hold no brain")
    return brain.with_data(kept)


def _align(reference: Head, anatomy: Image) -> Array | None:
    with suppress(DataError):
        return register(reference.anatomy, reference.brain, anatomy, working_spacing_mm(reference.brain))
    return None


def _confirm(reference: Head, brain: Image, transform: Array | None) -> Array | None:
    """The transform; no movement if the masks then agree clearly better; None if they agree under neither."""

    def overlap(to_here: Array) -> float:
        reached = field_of_view(reference.brain, brain, np.linalg.inv(to_here)).data
        return dice(reference.brain_on(brain, to_here).data, brain.data & reached)

    found, unmoved = 0 if transform is None else overlap(transform), overlap(np.eye(4))
    if unmoved > max(found + CLEARLY_BETTER, MIN_OVERLAP):
        return np.eye(4)
    return transform if found >= MIN_OVERLAP else None


def _midline(adc: Image, brain: Image) -> Midline:
    """From the outline and the ventricles. The ADC has no coil falloff, and the floor hides the lesion."""
    _check_axes(brain)
    return find_midline(adc.with_data(np.maximum(adc.data, np.percentile(adc.data[brain.data], 65))), brain)


def _check_axes(brain: Image) -> None:
    """Converters differ on a quadruped's axes. Any order will do, if left and right are where the header says."""
    spread_mm = np.argwhere(brain.data).std(axis=0) * brain.spacing_mm
    longest = max(plane_axes(brain), key=lambda axis: spread_mm[axis])
    if longest == 0 or (asymmetry := _asymmetry(brain)) < USUAL_ASYMMETRY:
        return
    order = [longest, *(0 if axis == longest else axis for axis in (1, 2, 3))]
    if _asymmetry(Image(brain.data, brain.affine[order])) < 0.8 * asymmetry:
        raise DataError(
            "the brain's left and right lie along another axis than its header says; correct the header"
        )


def _asymmetry(brain: Image) -> float:
    midline = find_midline(brain.with_data(brain.data.astype(np.float32)), brain)
    return 1 - dice(midline.mirror(brain).data > 0.5, brain.data)
