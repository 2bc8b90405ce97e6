"""What motion and a tight field of view leave in an anatomical scan of a head."""

import numpy as np
from scipy import ndimage

from bidsapp.imaging import slices
from bidsapp.imaging.grids import resample_mask
from bidsapp.imaging.image import Array, Image

# Of the brain's median.
MIN_HEAD_SIGNAL = 0.4
# The height in standard space.
AIR_FROM_MM = 5
MIN_AIR_VOXELS = 300
# Shading alone can give one side's air this much more power than another's.
SHADED_AIR_POWER = 2
# Of the largest slice. The outline of a smaller one follows its anatomy.
MIN_AREA_SHARE = 0.7
# Of an edge's pixels.
MIN_TOUCHING_SHARE = 0.02
# Opposite edges of a wrapped scan differ no more than this, over what neighbouring rows do.
MAX_SEAM_RATIO = 1.5
MAX_3D_SLICE_MM = 1.6


def motion_ghosts(scan: Image, head: Image, to_standard: Array, brain_level: float) -> float:
    """The signal that motion has smeared into the air along one axis of the slices, over the brain's.

    `head` is a generous mask of the head on the scan's grid. Returns 0 if too little air is in view.
    """
    # The nose, neck and shoulders vary too much for any mask, so only the air above them is used.
    x, y, z = np.indices(scan.shape, sparse=True)
    per_x, per_y, per_z, origin = (to_standard @ scan.affine)[2]
    high = scan.with_data(per_x * x + per_y * y + per_z * z + origin > AIR_FROM_MM)
    signal, inside, is_high = (slices.to_stack(each) for each in (scan, head, high))
    # Ghosts stay in the rows or the columns that cross the head.
    in_rows, in_columns = (inside.any(axis=axis, keepdims=True) for axis in (1, 2))
    in_slices = inside.any(axis=(1, 2), keepdims=True)
    places = (in_rows & ~inside, in_columns & ~inside, in_slices & ~in_rows & ~in_columns)
    # Scanners blank the corners that they cannot reconstruct.
    samples = [signal[place & is_high & (signal > 0)] / brain_level for place in places]
    powers = [np.percentile(values, 80) ** 2 for values in samples if values.size >= MIN_AIR_VOXELS]
    if len(powers) < 2:
        return 0.0
    return float(np.sqrt(max(max(powers) - SHADED_AIR_POWER * min(powers), 0)))


def slice_jumps_mm(scan: Image, head: Image, brain_level: float) -> Array:
    """How far the head in each of the larger slices lies from where both its neighbours have it, (n,)."""
    is_head = ndimage.uniform_filter(slices.to_stack(scan), (1, 3, 3)) > MIN_HEAD_SIGNAL * brain_level
    is_head &= slices.to_stack(head)
    # Between a row's first and last voxel, so that bone and fluid do not count as air.
    for axis in (1, 2):
        after_first = np.logical_or.accumulate(is_head, axis)
        is_head = after_first & np.flip(np.logical_or.accumulate(np.flip(is_head, axis), axis), axis)
    areas = is_head.sum(axis=(1, 2))
    large = np.flatnonzero(areas > MIN_AREA_SHARE * areas.max())
    if len(large) < 3:
        return np.zeros(0)
    pixel_mm = np.delete(scan.spacing_mm, slices.acquired_axis(scan))
    steps_mm = np.diff([ndimage.center_of_mass(is_head[index]) for index in large], axis=0) * pixel_mm
    # A tilted head moves steadily from slice to slice. One that has jumped moves there and back.
    there, back = steps_mm[:-1], -steps_mm[1:]
    jumps_mm = np.where(there * back > 0, np.minimum(np.abs(there), np.abs(back)), 0)
    return np.linalg.norm(jumps_mm, axis=1)


def wrapped_axes(scan: Image, brain_level: float) -> list[int]:
    """The axes along which the head leaves the image at one edge and carries on at the other."""
    axes = []
    # Slices that were excited one by one do not wrap across, and only a 3D scan's are thin.
    for axis in range(3):
        if axis == slices.acquired_axis(scan) and scan.spacing_mm[axis] > MAX_3D_SLICE_MM:
            continue
        first, second, last_but_one, last = (scan.data.take(index, axis) for index in (0, 1, -2, -1))
        is_touching = np.minimum(first, last) > MIN_HEAD_SIGNAL * brain_level
        if is_touching.mean() < MIN_TOUCHING_SHARE:
            continue
        is_head = np.maximum(first, last) > MIN_HEAD_SIGNAL * brain_level
        pairs = ((first, last), (first, second), (last, last_but_one))
        seam, *steps = (np.abs(one - other)[is_head].mean() for one, other in pairs)
        if seam < MAX_SEAM_RATIO * np.mean(steps):
            axes.append(axis)
    return axes


def folded_share(brain: Image, head: Image, to_head: Array, axis: int) -> float:
    """The share of a brain on which the rest of the head lands, if it wraps along an axis of the brain's grid.

    `to_head` is the 4×4 map from the brain's world coordinates to those of the mask `head`.
    """
    is_covered = np.zeros(brain.shape, bool)
    for sign in (-1, 1):
        shift = np.eye(4)
        shift[:3, 3] = sign * brain.shape[axis] * brain.affine[:3, axis]
        is_covered |= resample_mask(head, brain, to_head @ shift).data
    return float(is_covered[brain.data].mean())
