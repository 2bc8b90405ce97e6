"""The arterial input by cluster analysis (Mouridsen et al., MRM 2006). Curves are (voxels, frames)."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from bidsapp.errors import DataError
from bidsapp.imaging.image import Array

LARGEST_SHARE, SMOOTHEST_SHARE = 0.1, 0.75
CLUSTERS, ROUNDS = 5, 2
MIN_VOXELS = 3
# Our addition. Where arteries are few, the last cluster is mostly cortex, whose curves are lower.
MAX_VOXELS = 30
TALL_SHARE = 0.05
MIN_TALL_VOXELS = 500


def find_arteries(first_pass: Array) -> Array:
    """The rows whose concentration curves are large, smooth and earliest."""
    areas = first_pass.sum(axis=1)
    rows = np.flatnonzero((areas >= np.quantile(areas, 1 - LARGEST_SHARE)) & (areas > 0))
    if len(rows) < CLUSTERS * MIN_VOXELS:
        raise DataError("too few voxels show the bolus to find an arterial input")
    shapes = first_pass[rows] / areas[rows, None]
    roughness = np.square(np.diff(shapes, 2)).sum(axis=1)
    # An artery's sharp peak is not noise, so roughness is judged among the lower curves only.
    is_kept = (roughness <= np.quantile(roughness, SMOOTHEST_SHARE)) | _is_tall(first_pass[rows])
    rows, shapes = rows[is_kept], shapes[is_kept]
    for _ in range(ROUNDS):
        if len(rows) >= CLUSTERS * MIN_VOXELS:
            earliest = _earliest_cluster(shapes)
            rows, shapes = rows[earliest], shapes[earliest]
    return rows[np.argsort(-first_pass[rows].max(axis=1), kind="stable")[:MAX_VOXELS]]


def find_tall_arteries(first_pass: Array) -> Array:
    """`find_arteries` among the tallest curves only. A leak cuts short the cortex's, so that they look early."""
    count = max(round(TALL_SHARE * len(first_pass)), MIN_TALL_VOXELS)
    tall = np.argsort(-_heights(first_pass), kind="stable")[:count]
    return tall[find_arteries(first_pass[tall])]


def first_moment(curves: Array) -> Array:
    """The mean time of each curve, in frames."""
    return curves @ np.arange(curves.shape[-1]) / curves.sum(axis=-1)


def _is_tall(curves: Array) -> Array:
    heights = _heights(curves)
    return heights > 2 * np.median(heights)


def _heights(curves: Array) -> Array:
    """Held for two frames running, as a spike's is not."""
    return np.minimum(curves[:, 1:], curves[:, :-1]).max(axis=1)


def _earliest_cluster(shapes: Array) -> Array:
    """k-means starts from equal groups in order of first moment, so it needs no seed."""
    moments = first_moment(shapes)
    starts = np.array([shapes[group].mean(axis=0) for group in np.array_split(np.argsort(moments), CLUSTERS)])
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is harmless
        centres, labels = kmeans2(shapes, starts, iter=25, minit="matrix")
    is_large = np.bincount(labels, minlength=CLUSTERS) >= MIN_VOXELS
    return labels == np.where(is_large, first_moment(centres), np.inf).argmin()
