"""Cysts, old infarcts and oedema on a T2w. They are bright like CSF, but broad, and lie where tissue should."""

import numpy as np
from scipy import ndimage

from bidsapp.imaging.fluid import Fluid
from bidsapp.imaging.image import Array, Image

# Brighter than any normal cortex, and at least this share of the way to pure fluid.
MIN_EXCESS, MIN_FLUID_SHARE = 0.28, 0.2
# No sulcus is this broad along every axis, and none at all lies in deep white matter.
MIN_WIDTH_MM, MIN_WHITE_MATTER_WIDTH_MM = 12, 7
# How far a lesion is followed from there, and how far its blurred edge reaches.
REACH_MM, EDGE_MM = 12, 3


def find_bright_lesions(fluid: Fluid, parenchyma: Array, white_matter: Array, ventricles: Array) -> Image:
    """Outline them with their blurred edges. The three masks lie on the fluid's grid."""
    is_bright = fluid.excess.data > max(MIN_EXCESS, MIN_FLUID_SHARE * fluid.pure)
    bright = fluid.brain.with_data(is_bright & fluid.brain.data)
    near_ventricles = _grown(bright.with_data(ventricles), EDGE_MM)
    bright = bright.with_data(bright.data & ~near_ventricles)

    broad = _centres(bright, MIN_WIDTH_MM) & parenchyma
    narrow = _centres(bright, MIN_WHITE_MATTER_WIDTH_MM)
    seeds = bright.with_data(broad | (narrow & white_matter))
    if not seeds.data.any():
        return seeds
    followed = ndimage.binary_propagation(seeds.data, mask=narrow & _grown(seeds, REACH_MM))
    lesions = _grown(bright.with_data(followed), MIN_WHITE_MATTER_WIDTH_MM / 2 + EDGE_MM)
    return bright.with_data(lesions & fluid.brain.data & ~ventricles)


def _centres(mask: Image, width_mm: float) -> Array:
    """The voxels around which a cube of that width fits in the mask."""
    return ndimage.minimum_filter(mask.data, np.maximum(np.rint(width_mm / mask.spacing_mm), 2).astype(int))


def _grown(mask: Image, by_mm: float) -> Array:
    return ndimage.maximum_filter(mask.data, 2 * np.rint(by_mm / mask.spacing_mm).astype(int) + 1)
