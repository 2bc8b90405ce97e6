"""A head that is about to be scanned, and the random fields that vary it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.separable import along_axes, blur_matrix, sampling_matrix

# In standard space.
BRAIN_CENTRE_MM = (0, -18, 8)


@dataclass
class Phantom:
    """Fields on one grid, (x, y, z). A signal is a pair, (2, x, y, z): unweighted, and diffusion-weighted."""

    grid: Image
    to_standard: Array
    # Where each voxel's anatomy lies in standard space, (3, x, y, z).
    position_mm: Array
    tissue_signal: Array
    fluid_signal: Array
    # The unweighted and weighted signals of a voxel of pure fluid.
    pure_fluid: Array
    # b × ADC of normal tissue.
    decay: float
    # Shares of the voxel.
    tissue: Array
    grey: Array
    brain: Array
    # The truth. A voxel is outlined where these exceed one half, once they are averaged over its slice.
    core: Array
    haematoma: Array
    # A real scan has its own blur, noise and distortion.
    is_real: bool = False

    def scale_tissue(self, share: Array, t2_ratio: float | Array, weighted_ratio: float | Array) -> None:
        """Multiply the two signals of that share of each voxel's tissue."""
        self.tissue_signal[0] *= 1 + share * (t2_ratio - 1)
        self.tissue_signal[1] *= 1 + share * (weighted_ratio - 1)

    def draw_point_mm(self, weights: Array, rng: Generator) -> Array:
        """Where in standard space a voxel lies that is drawn in proportion to its weight."""
        x, y, z = draw_voxel(weights, rng)
        return self.position_mm[:, x, y, z]

    def distance_mm(self, centre_mm: ArrayLike, stretch: ArrayLike = (1, 1, 1)) -> Array:
        """The distance of each voxel from a point of standard space, with each axis divided by its stretch."""
        offsets = (self.position_mm - column(centre_mm)) / column(stretch)
        return np.sqrt(np.einsum("i...,i...", offsets, offsets))


def column(values: ArrayLike) -> Array:
    """Shape (n,) as float32 (n, 1, 1, 1), to broadcast against a stack of fields."""
    return np.asarray(values, np.float32)[:, None, None, None]


def random_field(grid: Image, scale_mm: float, rng: Generator) -> Array:
    """Smooth noise of unit variance, whose features are about `scale_mm` across."""
    matrices = []
    for size, spacing_mm in zip(grid.shape, grid.spacing_mm, strict=True):
        positions = 1 + rng.random() + np.arange(size) * spacing_mm / scale_mm
        matrix = sampling_matrix(int(positions[-1]) + 3, positions, sigma=0.5)
        if (blur := blur_matrix(size, round(0.3 * scale_mm / spacing_mm, 1))) is not None:
            matrix = blur @ matrix
        matrices.append(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))
    return along_axes(rng.standard_normal([each.shape[1] for each in matrices], np.float32), matrices)


def soft_step(values: Array, width: float) -> Array:
    """Rise from 0 to 1 over that width, passing one half at 0."""
    return np.clip(values / np.float32(width) + 0.5, 0, 1)


def log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_voxel(weights: Array, rng: Generator) -> tuple[int, ...]:
    """The indices of one voxel, drawn in proportion to its weight from a random sample of the grid."""
    candidates = rng.integers(weights.size, size=20_000)
    chances = weights.ravel()[candidates].astype(float) + 1e-9
    return tuple(map(int, np.unravel_index(rng.choice(candidates, p=chances / chances.sum()), weights.shape)))
