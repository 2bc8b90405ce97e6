"""Where a lesion lies among the regions of a label image, and how many pieces it has."""

import numpy as np
from scipy import ndimage

from bidsapp.imaging.image import Array, Image, apply_affine, positions_mm

# Voxels that touch by a corner belong to one lesion, as in the ISLES challenges.
NEIGHBOURS = np.ones((3, 3, 3), bool)


def label_lesions(mask: Image) -> tuple[Array, int]:
    """Number a mask's separate lesions from 1. Returns the numbers on its grid, and their count."""
    return ndimage.label(mask.data, NEIGHBOURS)


def labels_at(mask: Image, labels: Image, to_labels: Array) -> Array:
    """Look up the label nearest to each voxel of a mask, (n,); 0 beyond the label image.

    `to_labels` is the 4×4 map from the mask's world coordinates to the label image's.
    """
    indices = apply_affine(np.linalg.inv(labels.affine) @ to_labels, positions_mm(mask))
    return ndimage.map_coordinates(labels.data, indices.T, order=0, mode="grid-constant")


def volumes_by_label_ml(mask: Image, labels: Image, to_labels: Array) -> dict[int, float]:
    """Measure a mask's volume in each region that it touches, on its own grid."""
    numbers, counts = np.unique(labels_at(mask, labels, to_labels), return_counts=True)
    return {int(number): int(count) * mask.voxel_ml for number, count in zip(numbers, counts, strict=True)}
