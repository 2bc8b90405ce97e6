"""Rigid motion between the volumes of a diffusion series.

Volumes of one b-value are matched by least squares, and the b-values to each other by mutual information.
Everything is brought to where the head lay for most of the weighted volumes, in which an infarct is seen and
outlined. A volume that has not clearly moved is left as it is, since interpolation would blur it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from bidsapp.imaging.alignment import WorkingCopy, search
from bidsapp.imaging.background import block_means
from bidsapp.imaging.diffusion import group_shells
from bidsapp.imaging.grids import resample
from bidsapp.imaging.image import Array, Image, apply_affine, positions_mm
from bidsapp.imaging.masks import foreground
from bidsapp.imaging.motion import displacement_mm, estimate_motion
from bidsapp.imaging.slices import SAMPLED_MATRIX

# Lengths are shares of the head's radius of gyration, which is about 60 mm in an adult.
WORKING_SPACING = 0.04
# Contrast and eddy currents alone set volumes this far apart in people who lay still.
MIN_SHIFT = 0.025
MIN_TURN_DEGREES = 1.2
# Blur in voxels of the working copies, and how many points are compared.
LEVELS = ((1.5, 4000), (0.3, 12000))
# Two slices cannot show a tilt.
MIN_SLICES = 3
SAMPLED_POINTS = 1000


@dataclass(frozen=True)
class Realignment:
    series: Image
    # For each volume, how far the head's voxels were moved on average; 0 if it was left as it is.
    displacement_mm: Array


def realign(series: Image, b_values: Array) -> Realignment:
    """A series in which nothing moved is returned as it is."""
    shells, displacements_mm = group_shells(b_values), np.zeros(len(b_values))
    if min(series.shape) < MIN_SLICES:
        return Realignment(series, displacements_mm)
    coarse = _coarse_copy(series)
    head = foreground(coarse.with_data(coarse.data[..., shells[-1]].mean(axis=3)))
    if not head.data.any():
        return Realignment(series, displacements_mm)
    points_mm = _sample_points(head)
    transforms = _find_transforms(coarse, shells, head, points_mm)
    moved = [index for index, transform in enumerate(transforms) if _is_clear_move(transform, points_mm)]
    if not moved:
        return Realignment(series, displacements_mm)
    data, lone = series.data.astype(np.float32), [shell[0] for shell in shells if len(shell) == 1]
    for index in moved:
        # A blurred volume would draw rims on the ADC, unless it is one of several that are averaged.
        volume = resample(_volume(series, index), series, transforms[index], extend=True, cubic=index in lone)
        data[..., index] = np.maximum(volume.data, 0)
    displacements_mm[moved] = displacement_mm(transforms[moved], head)
    return Realignment(series.with_data(data), displacements_mm)


def _find_transforms(series: Image, shells: list[Array], head: Image, points_mm: Array) -> Array:
    """For each volume, the 4×4 map from the points of the most weighted shell's typical volume to its own."""
    spacing_mm = WORKING_SPACING * _radius_mm(points_mm)
    transforms, copies = np.empty((series.data.shape[3], 4, 4)), []
    for shell in shells:
        transforms[shell], mean = _align_shell(
            series.with_data(series.data[..., shell]), head, points_mm, spacing_mm
        )
        copies.append(WorkingCopy.of(mean, spacing_mm))
    for shell, copy in zip(shells[:-1], copies, strict=False):
        between = search(copies[-1], copy, [np.eye(4)], ["rigid"] * len(LEVELS), LEVELS).transform
        # What is only the error of this fit must not be added to the volumes that did move.
        if _is_clear_move(between, points_mm):
            transforms[shell] = transforms[shell] @ between
    return transforms


def _align_shell(volumes: Image, head: Image, points_mm: Array, blur_mm: float) -> tuple[Array, Image]:
    """The maps to each volume from the one that lies nearest to the others, and the mean in that position."""
    if volumes.data.shape[3] == 1:
        return np.eye(4)[None], _volume(volumes, 0)
    # The mean has no direction's contrast, so it is as like one volume as another.
    to_each = estimate_motion(volumes, volumes.with_data(volumes.data.mean(axis=3)), head, 0, blur_mm)
    places_mm = np.array([apply_affine(each, points_mm).ravel() for each in to_each])
    typical = np.abs(places_mm - np.median(places_mm, axis=0)).sum(axis=1).argmin()
    transforms = to_each @ np.linalg.inv(to_each[typical])
    is_still = [not _is_clear_move(each, points_mm) for each in transforms]
    return transforms, volumes.with_data(volumes.data[..., is_still].mean(axis=3))


def _is_clear_move(transform: Array, points_mm: Array) -> bool:
    centre_mm = points_mm.mean(axis=0)
    shift_mm = np.linalg.norm(apply_affine(transform, centre_mm) - centre_mm)
    degrees = np.degrees(Rotation.from_matrix(transform[:3, :3]).magnitude())
    return bool(shift_mm > MIN_SHIFT * _radius_mm(points_mm) or degrees > MIN_TURN_DEGREES)


def _sample_points(head: Image) -> Array:
    points_mm = positions_mm(head)
    return points_mm[:: max(len(points_mm) // SAMPLED_POINTS, 1)]


def _radius_mm(points_mm: Array) -> float:
    return float(np.linalg.norm(points_mm.std(axis=0)))


def _coarse_copy(series: Image) -> Image:
    """Scanners interpolate their images to fine pixels, which only slow the fit."""
    steps = np.maximum(np.array(series.shape) // SAMPLED_MATRIX, 1)
    volumes = [block_means(_volume(series, index), steps) for index in range(series.data.shape[3])]
    return volumes[0].with_data(np.stack([volume.data for volume in volumes], axis=3))


def _volume(series: Image, index: int) -> Image:
    return series.with_data(series.data[..., index])
