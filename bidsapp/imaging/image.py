"""The one image type that passes between layers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

GRID_TOLERANCE_MM = 0.01
# In voxels: between the origins of two grids, and between their steps from one voxel to the next.
ORIGIN_TOLERANCE = 0.02
STEP_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Image:
    """Voxels and the 4×4 affine from their indices to RAS millimetres.

    The first three axes of `data` are spatial. A fourth holds volumes or vector components. An image
    that was read from a file has its axes in the order and direction nearest to right, anterior, superior.
    """

    data: Array
    affine: Array

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return self.data.shape[:3]

    @property
    def spacing_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def slice_axis(self) -> int:
        """The axis with the thickest voxels; the last one when they are about equal."""
        return int(np.argmax(self.spacing_mm * [1, 1.05, 1.1]))

    def with_data(self, data: Array) -> Self:
        return type(self)(data, self.affine)

    def shares_grid(self, other: "Image") -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=GRID_TOLERANCE_MM)

    def shares_lattice(self, other: "Image") -> bool:
        return is_same_lattice(self.affine, other.affine)


def is_same_lattice(affine: Array, other: Array) -> bool:
    """Whether two grids have their voxels at the same places, however they are cropped, padded or flipped."""
    mapping = np.linalg.solve(affine, other)
    steps, origin = mapping[:3, :3], mapping[:3, 3]
    whole_steps = steps.round()
    return (
        np.allclose(whole_steps @ whole_steps.T, np.eye(3))
        and np.allclose(steps, whole_steps, atol=STEP_TOLERANCE)
        and np.allclose(origin, origin.round(), atol=ORIGIN_TOLERANCE)
    )


def volume_ml(mask: Image) -> float:
    return int(np.count_nonzero(mask.data)) * mask.voxel_ml


def correlation(x: Array, y: Array) -> float:
    """Pearson's, between the values of two images; 0 if either is constant."""
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else 0.0


def apply_affine(affine: Array, points: Array) -> Array:
    """Map points of shape (..., 3)."""
    return points @ affine[:3, :3].T + affine[:3, 3]


def positions_mm(mask: Image) -> Array:
    """World coordinates, (n, 3), of a mask's voxels."""
    return apply_affine(mask.affine, np.argwhere(mask.data))


def voxel_map(values: Array, mask: Image) -> Image:
    """One value for each voxel of a mask, as an image with 0 outside it."""
    data = np.zeros(mask.shape, values.dtype)
    data[mask.data] = values
    return mask.with_data(data)
