"""The plane about which a brain of any species is most nearly symmetric, whatever the head's tilt."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from bidsapp.imaging.grids import resample, smooth
from bidsapp.imaging.image import Array, Image, positions_mm
from bidsapp.imaging.trilinear import sample

# Beyond 45° the header's left and right are another pair of directions.
MIN_RIGHTWARD = np.cos(np.radians(45))
# In radians, for both yaw and roll.
START_ANGLES = tuple(np.radians([-22, 0, 22]))
KEPT_STARTS = 2
# Blur as a share of the brain's radius, and how many points are compared.
LEVELS = ((0.08, 1500), (0.03, 6000))
# In medians of the brain. Values and their differences are cut, so that a lesion cannot pull the plane to itself.
CEILING, MAX_MISMATCH = 1.6, 0.15
# A thin slab resembles itself about any plane near its own. So mirror images that lie further past the field of
# view than this share of the brain's radius count against a plane.
FREE_OVERSHOOT = 0.25


@dataclass(frozen=True)
class Midline:
    """The points p with normal · p = offset_mm. The unit normal points to the participant's right."""

    normal: tuple[float, float, float]
    offset_mm: float

    @classmethod
    def through(cls, point_mm: Array, yaw: float, roll: float, shift_mm: float = 0) -> Self:
        x, y, z = np.cos(yaw) * np.cos(roll), np.sin(yaw) * np.cos(roll), np.sin(roll)
        return cls((float(x), float(y), float(z)), float(point_mm @ [x, y, z] + shift_mm))

    @property
    def reflection(self) -> Array:
        """The 4×4 map from each point to its mirror image."""
        normal, matrix = np.array(self.normal), np.eye(4)
        matrix[:3] -= 2 * np.outer(normal, [*normal, -self.offset_mm])
        return matrix

    def moved(self, transform: Array) -> Self:
        """The plane after a rigid 4×4 map of its points."""
        x, y, z, constant = (np.array([*self.normal, -self.offset_mm]) @ np.linalg.inv(transform)).tolist()
        return type(self)((x, y, z), -constant)

    def distance_mm(self, grid: Image) -> Array:
        """Each voxel's distance from the plane: positive on the right, negative on the left."""
        row = (np.array([*self.normal, -self.offset_mm]) @ grid.affine).astype(np.float32)
        i, j, k = np.indices(grid.shape, np.float32, sparse=True)
        return row[0] * i + row[1] * j + (row[2] * k + row[3])

    def hemisphere(self, brain: Image, side: str) -> Image:
        """The part of a mask on the `left` or the `right`."""
        return brain.with_data(brain.data & ((self.distance_mm(brain) > 0) == (side == "right")))

    def mirror(self, image: Image) -> Image:
        """The image with its sides swapped, as float32. Past the field of view its edges continue."""
        return resample(image, image, self.reflection, extend=True)


def find_midline(image: Image, brain: Image, start_angles: Sequence[float] = START_ANGLES) -> Midline:
    """The plane that makes the masked image differ least from its mirror image. Lengths scale with the brain."""
    from scipy import optimize  # prediction reads a stored midline, and has no time for it

    points_mm = positions_mm(brain)
    centre_mm, radius_mm = points_mm.mean(axis=0), float(np.linalg.norm(points_mm.std(axis=0)))
    levelled = np.clip(image.data / (np.median(image.data[brain.data]) or 1), 0, CEILING) * brain.data
    to_index, middle = np.linalg.inv(image.affine)[:3], (np.array(image.shape, np.float32)[:, None] - 1) / 2

    def plane(parameters: Array) -> Midline:
        return Midline.through(centre_mm, parameters[0], parameters[1], parameters[2] * radius_mm)

    def asymmetry(parameters: Array, blurred: Array, points: Array, values: Array) -> float:
        if (midline := plane(parameters)).normal[0] < MIN_RIGHTWARD:
            return np.inf
        mirrored = (to_index @ midline.reflection).astype(np.float32) @ points
        overshoot = image.spacing_mm / radius_mm @ np.maximum(np.abs(mirrored - middle) - middle - 0.5, 0)
        mismatch = np.minimum(np.abs(values - sample(blurred, mirrored)), MAX_MISMATCH)
        return float((mismatch + np.maximum(overshoot - FREE_OVERSHOOT, 0)).mean())

    starts = [np.array([yaw, roll, 0]) for yaw, roll in product(start_angles, repeat=2)]
    for blur, count in LEVELS:
        blurred = smooth(image.with_data(levelled), blur * radius_mm).data
        chosen_mm = points_mm[np.linspace(0, len(points_mm) - 1, count).astype(int)]
        points = np.array([*chosen_mm.T, np.ones(count)], np.float32)
        level = (blurred, points, sample(blurred, to_index @ points))
        ends = [
            optimize.minimize(asymmetry, start, level, "Nelder-Mead", options=_simplex(start, blur))
            for start in starts
        ]
        starts = [end.x for end in sorted(ends, key=lambda end: end.fun)[:KEPT_STARTS]]
    return plane(starts[0])


def _simplex(start: Array, size: float) -> dict[str, Any]:
    return {"initial_simplex": start + size * np.eye(4, 3, -1), "xatol": size**2 * 2, "fatol": np.inf}
