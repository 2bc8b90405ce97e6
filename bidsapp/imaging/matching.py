"""Two scans of one head on one grid, at the same sharpness and contrast."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bidsapp.imaging.alignment import LEVELS, WorkingCopy, search
from bidsapp.imaging.fluid import FLUID_SIGNS, Fluid, to_excess
from bidsapp.imaging.fusion import BRAIN_GRID
from bidsapp.imaging.grids import resample, resample_mask, smooth
from bidsapp.imaging.image import Array, Image, apply_affine, positions_mm
from bidsapp.imaging.masks import dilate
from bidsapp.imaging.resolution import MeasuredScan, sigma_for_variance_mm
from bidsapp.imaging.same_head import likeness_in_standard_space

ALIGNMENT_SPACING_MM = 2.5
# Fluid counts little more than cortex, so that an effaced brain is still like its open self.
SOFTENED_EXCESS = 0.3


@dataclass(frozen=True)
class Reading:
    """One scan's resolution and fluid, with its map to standard space."""

    scan: MeasuredScan
    fluid: Fluid
    to_standard: Array


def register_visits(fixed: Reading, moving: Reading) -> Array:
    """The rigid 4×4 map from the points of one visit to those of another, started from their atlas fits."""
    through_standard = np.linalg.solve(moving.to_standard, fixed.to_standard)
    centre_mm = positions_mm(fixed.scan.brain).mean(axis=0)
    start = np.eye(4)
    start[:3, :3], _ = linalg.polar(through_standard[:3, :3])
    start[:3, 3] = apply_affine(through_standard, centre_mm) - start[:3, :3] @ centre_mm

    first, second = (WorkingCopy.of(each.scan.image, ALIGNMENT_SPACING_MM) for each in (fixed, moving))
    first = first.within(dilate(resample_mask(fixed.scan.brain, first.image), ALIGNMENT_SPACING_MM).data)
    return search(first, second, [start], ["rigid"] * 2, LEVELS[1:]).transform


def visit_likeness(fixed: Reading, moving: Reading, to_moving: Array) -> float | None:
    """How alike two aligned brains are in what sets a brain apart: about 0 for two people, less if mirrored."""
    to_fixed = np.linalg.inv(fixed.to_standard)
    copies, is_shared = [], np.ones(BRAIN_GRID.shape, bool)
    for fluid, to_scan in ((fixed.fluid, to_fixed), (moving.fluid, to_moving @ to_fixed)):
        softened = fluid.excess.with_data(np.tanh(fluid.excess.data / SOFTENED_EXCESS))
        copies.append(resample(softened, BRAIN_GRID, to_scan))
        is_shared &= resample(smooth(fluid.brain, 3), BRAIN_GRID, to_scan).data > 0.95
    return likeness_in_standard_space(copies[0], copies[1], is_shared)


def matched_pictures(fixed: Reading, moving: Reading, to_moving: Array) -> tuple[Image, Image]:
    """Both scans on the fixed one's grid, each as blurred as the other, with tissue at 1 and like fluid."""
    axes = [each.scan.image.affine[:3, :3] / each.scan.image.spacing_mm for each in (fixed, moving)]
    # The squared cosine between each fixed axis and each moving one.
    overlap = (axes[0].T @ to_moving[:3, :3].T @ axes[1]) ** 2
    own, other = (each.scan.resolution.along_axes(each.scan.slice_axis) for each in (fixed, moving))
    pure = min(fixed.fluid.pure, moving.fluid.pure)

    def matched(reading: Reading, lacking_mm2: Array) -> Image:
        image = reading.scan.image
        blurred = smooth(image, np.array(list(map(sigma_for_variance_mm, lacking_mm2, image.spacing_mm))))
        fluid = reading.fluid
        excess = to_excess(blurred.data, fluid.level, fluid.contrast)
        return blurred.with_data(1 + FLUID_SIGNS[fluid.contrast] * np.minimum(excess, excess * pure / fluid.pure))

    first = matched(fixed, overlap @ other - own)
    return first, resample(matched(moving, overlap.T @ own - other), first, to_moving)
