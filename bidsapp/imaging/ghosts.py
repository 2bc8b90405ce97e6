"""The faint copy of the head that echo-planar imaging lays half a field of view away."""

import numpy as np
from scipy import ndimage

from bidsapp.imaging import slices
from bidsapp.imaging.image import Image

# The scalp lies within this distance of the brain.
SCALP_MM = 18
MIN_VOXELS = 200


def ghost_ratio(image: Image, brain: Image) -> float:
    """The ghost's signal over the brain's, along the worse axis of the slices. 0 if no air shows it."""
    signal, inside = (slices.to_stack(each) for each in (image, brain))
    pixel_mm = np.delete(brain.spacing_mm, slices.acquired_axis(brain))
    is_air = ~ndimage.maximum_filter(inside, [1, *(2 * np.rint(SCALP_MM / pixel_mm).astype(int) + 1)])
    is_air &= inside.any(axis=(1, 2), keepdims=True)
    ratios = [0.0]
    for axis in (1, 2):
        shifted = np.roll(inside, inside.shape[axis] // 2, axis)
        ghost, noise = signal[is_air & shifted], signal[is_air & ~shifted]
        if min(len(ghost), len(noise)) >= MIN_VOXELS:
            ratios.append((np.median(ghost) - np.median(noise)) / np.median(signal[inside]))
    return float(max(ratios))
