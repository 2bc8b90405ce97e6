"""Measures of a scan's quality, and of how well a brain mask and a second scan sit on it."""

import numpy as np
from scipy import ndimage

from bidsapp.imaging.background import local_mean
from bidsapp.imaging.grids import downsample, field_of_view, isotropic_grid, resample, smooth
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.masks import depth_mm
from bidsapp.imaging.trilinear import sample

COPY_SPACING_MM = 2.5
# Just under a mask's edge. A good mask has cortex here; one that leaks has skull or scalp.
SHELL_DEPTHS_MM = (2.6, 8)
# Over the brain's median.
BONE_UP_TO, T1W_FAT_FROM = {"T1w": 0.45, "T2w": 0.6}, 1.5
# Heights over a mask's surface: where there is surely brain, and where bone must be.
INSIDE_EDGE_MM, OUTSIDE_EDGE_MM = (-11, -8, -5), (0, 2, 4, 6)
MIN_EDGE_DROP = 0.85
DETAIL_SIGMA_MM = 6
SHADING_SIGMA_MM = 15
TEXTURE_SIGMAS_MM = (1, 2, 4)
# Of the brain mask after the widest of those blurs.
INNER_SHARE = 0.97
MAD_PER_SIGMA = 0.6745


def noise_ratio(image: Image, brain: Image) -> float:
    """The noise over the brain's median, from second differences in the slice plane (Immerkær 1996)."""
    residual = image.data
    for axis in {0, 1, 2} - {image.slice_axis}:
        residual = ndimage.correlate1d(residual, np.array([1, -2, 1]) / np.sqrt(6), axis)
    return float(np.median(np.abs(residual[brain.data])) / MAD_PER_SIGMA / np.median(image.data[brain.data]))


def texture_and_sharpness(image: Image, brain: Image) -> tuple[float, float]:
    """Measure the detail within a brain's slices, at scales that do not depend on the pixel size.

    The texture is the spread of all of it, as a share of the local signal; noise and stripes raise it.
    The sharpness is the spread of the finer detail over that of the coarser; blur lowers it.
    """
    in_plane = np.arange(3) != image.slice_axis
    is_inner = smooth(brain, TEXTURE_SIGMAS_MM[-1] * in_plane).data > INNER_SHARE
    fine, middle, coarse = (smooth(image, mm * in_plane).data[is_inner] for mm in TEXTURE_SIGMAS_MM)

    def spread(difference: Array) -> float:
        return float(np.median(np.abs(difference) / np.maximum(coarse, 1e-12))) / MAD_PER_SIGMA

    return spread(fine - coarse), spread(fine - middle) / max(spread(middle - coarse), 1e-12)


def skull_share(image: Image, brain: Image, contrast: str) -> float:
    """How much of the shell under the mask's edge is as dark as bone or as bright as fat."""
    grid = isotropic_grid(image, COPY_SPACING_MM)
    covered, inside = field_of_view(image, grid).data, resample(brain, grid, extend=True).data > 0.5
    values = downsample(image, grid, extend=True).data
    depth = depth_mm(grid.with_data(inside))
    shell = values[covered & (depth > SHELL_DEPTHS_MM[0]) & (depth < SHELL_DEPTHS_MM[1])]
    median = np.median(values[inside & covered])
    foreign = (shell < BONE_UP_TO[contrast] * median) | ((shell > T1W_FAT_FROM * median) & (contrast == "T1w"))
    return float(foreign.mean()) if len(shell) else 1.0


def edge_share(copy: Image, brain: Image, covered: Array) -> float:
    """The share of a mask's surface at which the scan darkens outwards, as it does towards bone or air.

    All lie on one isotropic grid. `copy` is the scan over its brain's median, and `brain` is a fraction.
    """
    blurred = smooth(brain, 3).data
    voxels = np.argwhere((np.abs(blurred - 0.5) < 0.15) & ndimage.minimum_filter(covered, 3))
    if not len(voxels):
        return 0.0
    outwards = -np.array([gradient[tuple(voxels.T)] for gradient in np.gradient(blurred)])
    outwards /= (np.linalg.norm(outwards, axis=0) + 1e-9) * copy.spacing_mm[0]
    inside, outside = (
        np.array([sample(copy.data, voxels.T + mm * outwards) for mm in heights_mm])
        for heights_mm in (INSIDE_EDGE_MM, OUTSIDE_EDGE_MM)
    )
    return float(np.mean(outside.min(axis=0) < MIN_EDGE_DROP * inside.min(axis=0)))


def fluid_contrast(image: Image, brain: Image) -> float:
    """The brightest thousandth of the brain over its median, without the coil's shading. On a T2w that is CSF."""
    grid = isotropic_grid(image, COPY_SPACING_MM)
    inside = resample(brain, grid).data > 0.5
    copy = downsample(image, grid, extend=True)
    ratios = copy.data[inside] / local_mean(copy, inside, SHADING_SIGMA_MM).data[inside]
    return float(np.percentile(ratios, 99.9) / np.median(ratios))


def detail_correlation(first: Image, second: Image, within: Array) -> float:
    """The correlation of two images' fine structure: positive if their contrasts agree, negative if reversed."""
    details = [(image.data - smooth(image, DETAIL_SIGMA_MM).data)[within] for image in (first, second)]
    if within.sum() < 2 or min(detail.std() for detail in details) == 0:
        return 0.0
    return float(np.corrcoef(details)[0, 1])
