"""A coil's shading of the brain, as a field too smooth to follow an infarct."""

from itertools import combinations_with_replacement

import numpy as np

from bidsapp.imaging.image import Array, Image, positions_mm, voxel_map

SAMPLED_VOXELS = 4000
STEPS = 12
# In log signal. Grey and white matter lie within this of their mean, and infarcts and fluid mostly do not.
TISSUE_SPREAD = 0.25
# Of the brain's median. It keeps the logarithm of empty voxels finite.
MIN_SIGNAL = 0.05
# Keeps flat what the voxels do not show, such as the slope across a single slice.
DAMPING = 1e-4


def fit_shading(image: Image, brain: Image, may_be_normal: Array) -> Image:
    """Fit the level of normal tissue, as the exponential of a quadratic in position. It is 1 outside the brain.

    Only the brain's voxels that `may_be_normal`, a boolean array on the same grid, are fitted.
    """
    values = image.data[brain.data]
    points_mm = positions_mm(brain).astype(np.float32)
    centred = points_mm - points_mm.mean(axis=0)
    axes = [np.ones(len(values), np.float32), *centred.T / np.linalg.norm(centred.std(axis=0))]
    basis = np.array([a * b for a, b in combinations_with_replacement(axes, 2)]).T

    rows = np.flatnonzero(may_be_normal[brain.data])
    rows = rows[:: max(len(rows) // SAMPLED_VOXELS, 1)]
    X = basis[rows].astype(float)
    y = np.log(np.maximum(values[rows], MIN_SIGNAL * np.median(values)))
    # A least-squares start follows strong shading, and a flat one is not drawn into a large infarct.
    starts = (X @ _solve(X, y, np.ones(len(y))), np.median(y))
    fits = [_robust_fit(X, y, start) for start in starts]
    best = max(fits, key=lambda coefficients: _closeness(y - X @ coefficients).sum())
    return brain.with_data(np.exp(voxel_map(basis @ best.astype(np.float32), brain).data))


def _robust_fit(X: Array, y: Array, fitted: Array) -> Array:
    """Iteratively reweighted least squares, with Geman and McClure's loss."""
    for _ in range(STEPS):
        coefficients = _solve(X, y, _closeness(y - fitted) ** 2)
        fitted = X @ coefficients
    return coefficients


def _closeness(residuals: Array) -> Array:
    return 1 / (1 + (residuals / TISSUE_SPREAD) ** 2)


def _solve(X: Array, y: Array, weights: Array) -> Array:
    normal = (X.T * weights) @ X
    normal[1:, 1:] += DAMPING * weights.sum() * np.eye(len(normal) - 1)
    return np.linalg.solve(normal, (X.T * weights) @ y)
