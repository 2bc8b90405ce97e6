"""The regions of the cerebrum in which swelling is measured."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bidsapp.imaging.grids import resample, smooth
from bidsapp.imaging.image import Image, apply_affine
from bidsapp.imaging.masks import depth_mm

# In standard space. The band lies above the cerebellum and below the vertex, which scans often miss;
# it keeps clear of the skull and the ventricles, whose edges are ridges too.
BAND_HEIGHTS_MM = (5, 52)
BAND_DEPTHS_MM = (8.5, 31.5)
VENTRICLE_CLEARANCE_MM = 10
# Where the reference head shows nothing but white matter.
WHITE_DEPTH_MM, WHITE_LEVEL = 16.5, 0.68
# Under the fluid on the surface, and mostly above the white matter.
CORTEX_DEPTHS_MM = (5, 10)
# After this blur the reference head is darker than this only in its cisterns and wide fissures.
CISTERN_SIGMA_MM, CISTERN_LEVEL = 3, 0.54
# The cisterns within this distance of the midline vary too much for any one head to show them.
MIDLINE_MM = 9


@dataclass(frozen=True)
class Regions:
    """Masks in standard space."""

    brain: Image
    band: Image
    white_matter: Image
    # At the band's heights: a shell that is mostly grey matter, and all that lies outside the band's inner wall.
    cortex: Image
    convexity: Image
    # Where no head has a cistern, a wide fissure or a ventricle.
    parenchyma: Image

    @property
    def band_by_side(self) -> dict[str, Image]:
        """The band in the `left` and the `right` hemisphere."""
        affine = self.band.affine
        x_mm = (affine[0, 3] + affine[0, 0] * np.arange(self.band.shape[0]))[:, None, None]
        halves = {"left": x_mm < 0, "right": x_mm > 0}
        return {side: self.band.with_data(self.band.data & half) for side, half in halves.items()}


def find_regions(brain: Image, ventricles: Image, reference_t1w: Image) -> Regions:
    """From the vote's fractions."""
    points_mm = apply_affine(brain.affine, np.moveaxis(np.indices(brain.shape), 0, -1))
    height = points_mm[..., 2]
    depth = depth_mm(brain.with_data(brain.data > 0.5))
    clearance = depth_mm(brain.with_data(resample(ventricles, brain).data < 0.3))
    level = (height > BAND_HEIGHTS_MM[0]) & (height < BAND_HEIGHTS_MM[1])
    convexity = level & (depth < BAND_DEPTHS_MM[1]) & (clearance > VENTRICLE_CLEARANCE_MM)
    band = convexity & (depth > BAND_DEPTHS_MM[0])
    cortex = convexity & (depth > CORTEX_DEPTHS_MM[0]) & (depth < CORTEX_DEPTHS_MM[1])
    is_white = resample(reference_t1w, brain).data > WHITE_LEVEL
    white = level & is_white & (depth > WHITE_DEPTH_MM) & (clearance > VENTRICLE_CLEARANCE_MM * 0.6)
    is_solid = resample(smooth(reference_t1w, CISTERN_SIGMA_MM), brain).data > CISTERN_LEVEL
    is_solid = ndimage.minimum_filter(is_solid, 3) & (np.abs(points_mm[..., 0]) > MIDLINE_MM)
    parenchyma = is_solid & (depth > BAND_DEPTHS_MM[0]) & (clearance > VENTRICLE_CLEARANCE_MM * 0.6)
    return Regions(*map(brain.with_data, (depth > 0, band, white, cortex, convexity, parenchyma)))
