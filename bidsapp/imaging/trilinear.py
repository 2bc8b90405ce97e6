"""Trilinear interpolation at arbitrary points, a few times faster than `scipy.ndimage`. Edges extend outwards."""

import math
from collections.abc import Sequence

import numpy as np

from bidsapp.imaging.image import Array

# So many points at a time stay in the processor's cache.
CHUNK_POINTS = 65536


def sample(data: Array, indices: Array) -> Array:
    """The float32 values of (..., x, y, z) at voxel coordinates (3, ...)."""
    data, points = np.ascontiguousarray(data, np.float32), indices.reshape(3, -1)
    values = np.empty((*data.shape[:-3], points.shape[1]), np.float32)
    for start in range(0, points.shape[1], CHUNK_POINTS):
        chunk = slice(start, start + CHUNK_POINTS)
        (values[..., chunk],) = _interpolate(data, points[:, chunk], with_gradient=False)
    return values.reshape(*data.shape[:-3], *indices.shape[1:])


def sample_grid(data: Array, mapping: Array, shape: Sequence[int]) -> Array:
    """The values on a grid of that shape, whose indices a 4×4 `mapping` takes to the data's."""
    data, values = np.ascontiguousarray(data, np.float32), np.empty(shape, np.float32)
    x, y, z = np.indices(shape, np.float32, sparse=True)
    per_x, per_y, per_z, origin = mapping[:3].T.astype(np.float32)[..., None, None, None]
    plane, step = per_y * y + (per_z * z + origin), max(CHUNK_POINTS // max(math.prod(shape[1:]), 1), 1)
    for start in range(0, shape[0], step):
        values[start : start + step] = sample(data, plane + per_x * x[start : start + step])
    return values


def sample_with_gradient(data: Array, indices: Array) -> tuple[Array, Array]:
    """The values of a volume at (3, n) voxel coordinates, and their exact gradient, (3, n)."""
    values, *slopes = _interpolate(data, indices.clip(-1, max(data.shape)).astype(np.float32), with_gradient=True)
    is_inside = (indices >= 0) & (indices < np.array(data.shape)[:, None] - 1)
    return values, np.array(slopes[::-1]) * is_inside


def _interpolate(data: Array, indices: Array, with_gradient: bool) -> list[Array]:
    """The values, and then perhaps their slopes along z, y and x."""
    shape = data.shape[-3:]
    flat, corner, shares = data.reshape(*data.shape[:-3], -1), np.int32(0), []
    for index, size in zip(indices, shape, strict=True):
        inside = index.clip(0, size - 1)
        low = np.floor(inside)
        shares.append(inside - low)
        corner = corner * size + low.astype(np.int32)
    corner = corner.astype(np.intp)
    strides = [math.prod(shape[axis + 1 :]) * (shape[axis] > 1) for axis in range(3)]

    def blend(axis: int, offset: int) -> list[Array]:
        if axis == 3:  # a neighbour past the edge is some other voxel, but its share is 0
            return [flat[..., offset:].take(corner, axis=-1, mode="clip")]
        near, far = blend(axis + 1, offset), blend(axis + 1, offset + strides[axis])
        slope = [far[0] - near[0]] if with_gradient else []
        for start, end in zip(near, far, strict=True):
            end -= start
            end *= shares[axis]
            end += start
        return far + slope

    return blend(0, 0)
