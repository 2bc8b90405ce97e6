"""Moving images between grids."""

from itertools import product

import numpy as np
from scipy import ndimage

from bidsapp.imaging.image import Array, Image, apply_affine
from bidsapp.imaging.separable import along_axes, blur_matrix, sampling_matrix
from bidsapp.imaging.trilinear import sample_grid

FWHM_PER_SIGMA = 2.355
# Grids whose axes drift apart by less than this, in voxels for each voxel, are parallel.
PARALLEL_TOLERANCE = 1e-6


def resample(
    image: Image, grid: Image, to_image: Array | None = None, extend: bool = False, cubic: bool = False
) -> Image:
    """Sample a 3D `image` at the voxels of `grid`, as float32, with zero outside its field of view.

    `to_image` is the 4×4 map from the grid's world coordinates to the image's. With `extend`, the image's edges
    continue outwards instead of zero.
    """
    mapping = _index_mapping(image, grid, to_image)
    steps = np.diag(mapping)[:3]
    if cubic:
        data = ndimage.affine_transform(image.data, mapping, 0, grid.shape, np.float32, mode="nearest")
    elif np.abs(mapping[:3, :3] - np.diag(steps)).max() < PARALLEL_TOLERANCE:
        axes = zip(image.shape, grid.shape, steps, mapping[:, 3], strict=False)
        matrices = [sampling_matrix(old, start + step * np.arange(new)) for old, new, step, start in axes]
        data = along_axes(image.data, matrices)
    else:
        data = sample_grid(image.data, mapping, grid.shape)
    return grid.with_data(data if extend else data * field_of_view(image, grid, to_image).data)


def resample_mask(mask: Image, grid: Image, to_image: Array | None = None) -> Image:
    """Where a mask, or a fraction, reaches one half. Only the part of the grid around it is sampled."""
    reached = mask.with_data(mask.data >= 0.5)
    result = np.zeros(grid.shape, bool)
    if reached.data.any():
        corners = np.array(list(product(*[(s.start - 1, s.stop) for s in bounding_box(reached)])))
        indices = apply_affine(np.linalg.inv(_index_mapping(mask, grid, to_image)), corners)
        low, high = np.clip([indices.min(axis=0), indices.max(axis=0) + 1], 0, grid.shape).astype(int)
        box = tuple(map(slice, low, high))
        result[box] = resample(mask, crop(grid, box), to_image).data >= 0.5
    return grid.with_data(result)


def field_of_view(image: Image, grid: Image, to_image: Array | None = None) -> Image:
    """The voxels of `grid` whose centres lie in a voxel of `image`."""
    x, y, z = np.indices(grid.shape, np.float32, sparse=True)
    inside = np.ones(grid.shape, bool)
    for row, size in zip(_index_mapping(image, grid, to_image).astype(np.float32), image.shape, strict=False):
        plane = row[1] * y + row[2] * z + row[3]
        inside &= (plane >= -0.5 - row[0] * x) & (plane <= size - 0.5 - row[0] * x)
    return grid.with_data(inside)


def smooth(image: Image, sigma_mm: float | Array) -> Image:
    matrices = list(map(blur_matrix, image.shape, sigma_mm / image.spacing_mm))
    return image.with_data(along_axes(image.data, matrices))


def downsample(image: Image, grid: Image, to_image: Array | None = None, extend: bool = False) -> Image:
    """`resample` onto a coarser isotropic grid, without aliasing."""
    missing_fwhm_mm = np.sqrt(np.maximum(grid.spacing_mm.min() ** 2 - image.spacing_mm**2, 0))
    sigmas = missing_fwhm_mm / FWHM_PER_SIGMA / image.spacing_mm
    # Once an axis is blurred, a sample for each sigma describes it, and the next axes cost that much less.
    steps = np.maximum(sigmas.astype(int), 1)
    blurs = map(blur_matrix, image.shape, sigmas)
    data = along_axes(
        image.data, [None if b is None else b[::s].copy() for b, s in zip(blurs, steps, strict=True)]
    )
    sampled = resample(Image(data, image.affine @ np.diag([*steps, 1])), grid, to_image, extend=True)
    return sampled if extend else grid.with_data(sampled.data * field_of_view(image, grid, to_image).data)


def every_few_voxels(image: Image, steps: Array) -> Image:
    """A view with every `steps`-th voxel along each axis."""
    return Image(image.data[:: steps[0], :: steps[1], :: steps[2]], image.affine @ np.diag([*steps, 1]))


def box_grid(low_mm: Array, high_mm: Array, spacing_mm: float) -> Image:
    """An empty isotropic grid along the world's axes, centred on the box and covering it."""
    shape = np.ceil(np.round((high_mm - low_mm) / spacing_mm, 3)).astype(int)
    affine = np.diag([spacing_mm, spacing_mm, spacing_mm, 1.0])
    affine[:3, 3] = (low_mm + high_mm - (shape - 1) * spacing_mm) / 2
    return Image(np.zeros(shape, np.float32), affine)


def isotropic_grid(image: Image, spacing_mm: float, margin_mm: float = 0) -> Image:
    """A `box_grid` around an image's field of view."""
    corners = apply_affine(image.affine, np.array(list(product(*[(-0.5, n - 0.5) for n in image.shape]))))
    return box_grid(corners.min(axis=0) - margin_mm, corners.max(axis=0) + margin_mm, spacing_mm)


def parallel_grid(image: Image, spacing_mm: float | Array) -> Image:
    """An empty grid with that spacing along the image's own axes, centred on it and covering it."""
    steps = spacing_mm / image.spacing_mm
    shape = np.ceil(np.round(image.shape / steps, 3)).astype(int)
    to_image = np.diag([*steps, 1.0])
    to_image[:3, 3] = (np.array(image.shape) - 1 - (shape - 1) * steps) / 2
    return Image(np.zeros(shape, np.float32), image.affine @ to_image)


def bounding_box(mask: Image, margin_mm: float = 0) -> tuple[slice, ...]:
    """Slices around a mask that is not empty."""
    inside = mask.data > 0
    shadow = np.asarray(inside.any(axis=0))
    occupied = map(np.flatnonzero, (inside.any(axis=(1, 2)), shadow.any(axis=1), shadow.any(axis=0)))
    margins = np.ceil(margin_mm / mask.spacing_mm).astype(int)
    return tuple(slice(max(at[0] - m, 0), at[-1] + 1 + m) for at, m in zip(occupied, margins, strict=True))


def crop(image: Image, box: tuple[slice, ...]) -> Image:
    affine = image.affine.copy()
    affine[:3, 3] = apply_affine(image.affine, np.array([s.start for s in box]))
    return Image(image.data[box], affine)


def uncrop(part: Image, box: tuple[slice, ...], whole: Image) -> Image:
    data = np.zeros(whole.shape, part.data.dtype)
    data[box] = part.data
    return whole.with_data(data)


def _index_mapping(image: Image, grid: Image, to_image: Array | None) -> Array:
    return np.linalg.inv(image.affine) @ (np.eye(4) if to_image is None else to_image) @ grid.affine
