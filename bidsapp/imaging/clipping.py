"""Intensities that were cut off by a receiver's, a file's or a display window's range."""

import numpy as np

from bidsapp.imaging.image import Array

# Rounding makes a few voxels tie for the highest value.
MIN_PLATEAU_VOXELS = 30


def clipped_share_of_head(values: Array) -> float:
    """The clipped share of an image's voxels, leaving out the air, which is darker than the image's mean."""
    return clipped_share(values[values > values.mean()])


def clipped_share(values: Array) -> float:
    """The share of values that were cut off at the highest. A true histogram thins out towards its end."""
    if not values.size:
        return 0.0
    is_highest = values == values.max()
    plateau = int(is_highest.sum())
    rest = values[~is_highest]
    just_below = int(np.sum(rest == rest.max())) if rest.size else plateau
    return plateau / values.size if plateau >= max(MIN_PLATEAU_VOXELS, 2 * just_below) else 0.0
