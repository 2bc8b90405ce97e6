"""Whether two aligned scans show the same head, the same way round.

What all brains share is nearly symmetric. The way in which a brain differs from its mirror image is its own.
"""

from collections.abc import Sequence

import numpy as np

from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Array, Image, correlation
from bidsapp.imaging.midline import Midline

# Gyri and sulci lie between these two blurs.
FINE_SIGMA_MM = 2
COARSE_SIGMA_MM = 5
# After the fine blur. The brain's edge is left out, since each sequence distorts it in its own way.
MIN_INSIDE_SHARE = 0.97
MIN_VOXELS = 1000
# Of anatomical scans. Two people's give about 0, and an effaced brain with its open self far more than this.
MIN_LIKENESS = 0.2


def asymmetry_correlation(image: Image, others: Sequence[Image], covered: Image, midline: Midline) -> float | None:
    """Correlate the asymmetry of an image's sulci with that in other images of any contrast.

    All lie on one grid, and `covered` is the part of the brain that they all show. Another head gives about 0,
    and the same one mirrored less. Returns None if too little is covered to tell.
    """
    is_inside = smooth(covered, FINE_SIGMA_MM).data > MIN_INSIDE_SHARE
    is_paired = is_inside & (midline.mirror(covered.with_data(is_inside)).data > 0.5)
    if np.count_nonzero(is_paired) < MIN_VOXELS:
        return None
    weights = {
        mm: np.maximum(smooth(covered.with_data(is_inside), mm).data, 1e-6)
        for mm in (FINE_SIGMA_MM, COARSE_SIGMA_MM)
    }

    def sulci(each: Image) -> Array:
        inside = each.with_data(each.data * is_inside)
        fine, coarse = (smooth(inside, mm).data / weight for mm, weight in weights.items())
        return (fine - coarse) * is_inside

    def asymmetry(pattern: Array) -> Array:
        return (pattern - midline.mirror(covered.with_data(pattern)).data)[is_paired]

    own = sulci(image)
    patterns = np.stack([sulci(each) for each in others], axis=-1)
    # The mixture of the others whose contrast is most like the image's.
    mixture = patterns @ np.linalg.lstsq(patterns[is_inside], own[is_inside])[0]
    return correlation(asymmetry(own), asymmetry(mixture))


def likeness_in_standard_space(first: Image, second: Image, covered: Array) -> float | None:
    """`asymmetry_correlation` of two images on one grid of standard space, whose midline is x = 0."""
    return asymmetry_correlation(first, [second], first.with_data(covered), Midline((1, 0, 0), 0.0))
