"""Rigid head motion in a series whose contrast changes, as a bolus passes or with the gradient's direction.

Each frame is fitted by Gauss-Newton steps on one sample of points, with the reference's own gradients
(inverse composition). Smooth gains and a curved intensity map absorb the bolus, and robust weights the vessels.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Array, Image, apply_affine, positions_mm
from bidsapp.imaging.trilinear import sample

BLUR_MM = 2.0
# Thick slices are blurred more, or the errors of interpolating between them would pull the fit away.
BLUR_VOXELS = 0.8
POINTS = 5000
MAX_STEPS = 15
TOLERANCE_MM = 0.02
# Keeps still what the images do not show, such as the tilt of a single slice.
DAMPING = 1e-3


def estimate_motion(series: Image, reference: Image, brain: Image, start: int, blur_mm: float = BLUR_MM) -> Array:
    """For each frame the 4×4 map from the reference's points to its own. Frames go outwards from `start`."""
    sigma_mm = np.maximum(blur_mm, BLUR_VOXELS * reference.spacing_mm)
    blurred = smooth(reference, sigma_mm)
    voxels = _sample_near_edges(blurred, brain, 3 * blur_mm)
    points_mm = apply_affine(reference.affine, voxels)
    centre_mm = points_mm.mean(axis=0)
    radius_mm = float(np.linalg.norm(points_mm.std(axis=0)))
    design, target = _design(blurred, voxels, (points_mm - centre_mm) / radius_mm), blurred.data[tuple(voxels.T)]
    count, to_index = series.data.shape[3], np.linalg.inv(series.affine)
    transforms = np.tile(np.eye(4), (count, 1, 1))
    for frame in (*range(start, count), *range(start - 1, -1, -1)):
        moving = smooth(series.with_data(series.data[..., frame]), sigma_mm).data
        transform, weights = transforms[frame - np.sign(frame - start)], np.ones(len(voxels))
        for number in range(MAX_STEPS):
            indices = apply_affine(to_index @ transform, points_mm)
            values = sample(moving, indices.T)
            inside = np.clip(1 - np.maximum(-indices, indices + 1 - moving.shape).max(axis=1) * 2, 0, 1)
            step, weights = _robust_step(design, values * (target.sum() / (values.sum() or 1)), weights * inside)
            transform = transform @ np.linalg.inv(rigid(step[3:] / radius_mm, step[:3], centre_mm))
            if number and np.abs(step).max() < TOLERANCE_MM:
                break
        transforms[frame] = transform
    return transforms


def sample_curves(series: Image, mask: Image, transforms: Array) -> Array:
    """Each masked voxel's signal, (voxels, frames), followed through the motion."""
    voxels = np.array([*np.nonzero(mask.data), np.ones(np.count_nonzero(mask.data))], np.float32)
    mappings = (np.linalg.inv(series.affine) @ transforms @ mask.affine)[:, :3].astype(np.float32)
    curves = [sample(series.data[..., frame], mapping @ voxels) for frame, mapping in enumerate(mappings)]
    return np.array(curves).T.copy()


def displacement_mm(transforms: Array, brain: Image) -> Array:
    """How far each transform moves the brain's voxels on average."""
    points_mm = positions_mm(brain)[::50]
    return np.array([np.linalg.norm(apply_affine(t, points_mm) - points_mm, axis=1).mean() for t in transforms])


def rigid(rotation_vector: Array, shift_mm: Array, centre_mm: Array) -> Array:
    """The 4×4 matrix of a rotation about a centre, in radians, and then a shift."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
    matrix[:3, 3] = centre_mm + shift_mm - matrix[:3, :3] @ centre_mm
    return matrix


def _sample_near_edges(blurred: Image, brain: Image, reach_mm: float) -> Array:
    """Flat tissue says nothing about position."""
    strength = ndimage.gaussian_gradient_magnitude(blurred.data, 0.7)
    near = smooth(brain, reach_mm).data > 0.05
    voxels = np.argwhere(near & (strength >= np.median(strength[near])))
    return voxels[np.linspace(0, len(voxels) - 1, POINTS).astype(int)]


def _design(blurred: Image, voxels: Array, positions: Array) -> Array:
    """Columns: three shifts and three rotations, in mm, then the changes of contrast."""
    at = tuple(voxels.T)
    by_index = [np.gradient(blurred.data, axis=a)[at] if blurred.shape[a] > 1 else 0 * at[0] for a in range(3)]
    gradients = np.column_stack(by_index) @ np.linalg.inv(blurred.affine[:3, :3])
    values, one = blurred.data[at], np.ones(len(voxels))
    gains = [values * a * b for a, b in combinations_with_replacement([one, *positions.T], 2)]
    curve = [values.mean() * (values / values.mean()) ** power for power in (0, 2, 3)]
    return np.column_stack([gradients, np.cross(positions, gradients), *gains, *curve])


def _robust_step(design: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    """The six motion parameters, and Cauchy weights for the next step."""
    weighted = design.T * weights
    normal = weighted @ design
    normal[:6, :6] += DAMPING * np.trace(normal[:6, :6]) / 6 * np.eye(6)
    solution = np.linalg.lstsq(normal, weighted @ values, rcond=1e-12)[0]
    residuals = np.abs(values - design @ solution)
    return solution[:6], 1 / (1 + (residuals / (2 * np.median(residuals) + 1e-6 * values.mean() + 1e-30)) ** 2)
