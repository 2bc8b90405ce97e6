"""How much of each voxel is CSF, read at a common resolution and against the scan's own fluid.

Tissue classes would not do: they find three classes even in a brain that has lost its fluid and its contrast.
"""

from dataclasses import dataclass

import numpy as np

from bidsapp.imaging.grids import resample, smooth
from bidsapp.imaging.image import Array, Image, apply_affine
from bidsapp.imaging.resolution import COMMON, MeasuredScan, Resolution
from bidsapp.imaging.trilinear import sample

FLUID_SIGNS = {"T2w": 1, "T1w": -1}
# The purest half millilitre of fluid. Swelling leaves that much in the ventricles and cisterns until its very end.
PURE_FLUID_PERCENTILE = 99.95
# Pure fluid differs from tissue by at least this share. Where the purest differs less, it is diluted by tissue.
LEAST_CONTRAST = {"T2w": 0.85, "T1w": 0.5}
# It is sought where the blurred mask exceeds this. At the edge, bone, fat and a coil's glare would pass for it.
INSIDE_SIGMA_MM, INSIDE_SHARE = 4, {"T2w": 0.9, "T1w": 0.995}
# How far ordinary cortex lies from the brain's median, and how far the brightest does.
USUAL_GREY_EXCESS, MAX_GREY_EXCESS = 0.07, 0.2
# On the way from cortex (0) to pure fluid (1): where a voxel starts to count as CSF, and where it counts whole.
CSF_RAMP = (0.05, 0.65)
# In standard space.
EYE_CENTRES_MM, EYE_RADIUS_MM = ((-34, 58, -37), (34, 58, -37)), 7
# Darker eyes, over the brain's median, were stripped or defaced away.
MIN_EYE_SIGNAL = 0.5
# The eyes lie beyond the bias correction, so they give only a lower bound: this share of their excess.
EYE_TRUST = 0.75


@dataclass(frozen=True)
class Fluid:
    """A scan at a common resolution, in which fluid is positive whatever its contrast."""

    contrast: str
    # The brain's median intensity, and each voxel's difference from it, as a share of it.
    level: float
    excess: Image
    brain: Image
    slice_axis: int
    # The excess of the scan's purest fluid, and that which pure fluid is taken to have.
    purest: float
    pure: float
    # 1 if the brain holds pure fluid anywhere. It falls to 0 where nothing outshines cortex.
    presence: float

    def share(self, ramp: tuple[float, float] = CSF_RAMP) -> Image:
        """How much of each voxel of the brain is fluid."""
        low, high = ramp
        way = (self.excess.data - USUAL_GREY_EXCESS) / (self.pure - USUAL_GREY_EXCESS)
        shares = np.clip((way - low) / (high - low), 0, 1)
        return self.excess.with_data(shares * self.brain.data)


def read_fluid(
    scan: MeasuredScan,
    contrast: str,
    eyes: float | None = None,
    lesions: Image | None = None,
    resolution: Resolution = COMMON,
) -> Fluid:
    """Find the levels of tissue and of pure fluid.

    `eyes` is their excess from `eye_excess`; they hold fluid that no swelling removes. `lesions`, a mask on any
    grid, sets no level, since a cyst may be brighter than CSF.
    """
    blurred = scan.blurred_to(resolution)
    level = float(np.median(blurred.data[scan.brain.data]))
    excess = to_excess(blurred.data, level, contrast)
    is_inside = smooth(scan.brain, INSIDE_SIGMA_MM).data > INSIDE_SHARE[contrast]
    if lesions:
        is_inside &= resample(lesions, blurred).data < 0.5
    purest = float(np.percentile(excess[is_inside], PURE_FLUID_PERCENTILE))
    least = LEAST_CONTRAST[contrast]
    pure = max(purest, least, EYE_TRUST * (eyes or 0))
    presence = float(np.interp(purest, (MAX_GREY_EXCESS, least), (0, 1)))
    return Fluid(contrast, level, blurred.with_data(excess), scan.brain, scan.slice_axis, purest, pure, presence)


def to_excess(intensities: Array, level: float, contrast: str) -> Array:
    """How far intensities lie from the tissue's level towards fluid's, as a share of that level."""
    return FLUID_SIGNS[contrast] * (intensities / level - 1)


def eye_excess(t2w: Image, brain: Image, to_standard: Array) -> float | None:
    """How far the eyes outshine the brain's median, as a share of that; None if the scan does not show them."""
    offsets_mm = np.moveaxis(np.mgrid[-6:7:2, -6:7:2, -6:7:2], 0, -1).reshape(-1, 3)
    points_mm = np.array(EYE_CENTRES_MM)[:, None] + offsets_mm[np.linalg.norm(offsets_mm, axis=1) < EYE_RADIUS_MM]
    indices = apply_affine(np.linalg.inv(to_standard @ t2w.affine), points_mm.reshape(-1, 3))
    is_in_view = ((indices > -0.5) & (indices < np.subtract(t2w.shape, 0.5))).all(axis=1)
    if is_in_view.mean() < 0.5:
        return None
    # The upper quartile passes over the lens, and over what the fit has missed of the globe.
    ratio = np.percentile(sample(t2w.data, indices[is_in_view].T), 75) / np.median(t2w.data[brain.data])
    return float(ratio - 1) if ratio > MIN_EYE_SIGNAL else None


def fluid_ml(share: Image, within: Array) -> float:
    return float(share.data[within].sum(dtype=float)) * share.voxel_ml


def grey_white_percent(fluid: Fluid, cortex: Array, white_matter: Array) -> float:
    """How much brighter (T2w) or darker (T1w) the cortex is than deep white matter. Medians ignore noise."""
    sign = FLUID_SIGNS[fluid.contrast]
    in_cortex, in_white = (1 + sign * float(np.median(fluid.excess.data[each])) for each in (cortex, white_matter))
    return 100 * sign * (in_cortex / in_white - 1)
