"""Telling an ADC map from the images that are exported under its name. Their values alone can pass for one.

The limits lie between what 14 real scans gave as ADC, as exponential ADC and as b = 0 image.
"""

import numpy as np

from bidsapp.imaging.image import Array, Image, correlation
from bidsapp.imaging.masks import depth_mm, foreground

# Of the head's greatest depth. What lies deeper is brain.
INNER_DEPTH = 0.3
VOXELS_PER_AXIS = 48
MIN_VOXELS = 500
# Of the map's median. CSF takes a human ADC's 98th percentile over this.
FLUID_LEVEL = 2.4
# With the trace. An ADC's is under -0.5, and an exponential ADC's over 0.5.
MAX_CORRELATION = 0.3
# Tissue is within this share of the median. There an ADC's correlation is at most 0.1, and a b = 0 image's,
# which shares the trace's shading and T2, 0.2 to 0.65.
TISSUE_SPREAD = 0.3
MAX_TISSUE_CORRELATION = 0.4
# Of the median. CSF takes an exponential ADC's 2nd percentile under this.
DARK_FLUID_LEVEL = 0.2


def sample_inner_head(adc: Image, trace: Image) -> tuple[Array, Array]:
    """The values of two images on one grid, away from the scalp and the air."""
    adc, trace = _thin_out(adc), _thin_out(trace)
    depth = depth_mm(foreground(trace))
    is_inner = (depth >= INNER_DEPTH * depth.max()) & (adc.data > 0)
    return adc.data[is_inner], trace.data[is_inner]


def looks_exponential(adc: Array, trace: Array) -> bool:
    """Whether a map is bright where the trace is, and not in CSF, as exp(-b·ADC) is."""
    return _rises_with(adc, trace, MAX_CORRELATION) and not _has_bright_fluid(adc)


def looks_unweighted(adc: Array, trace: Array) -> bool:
    """Whether a map follows the trace's brightness within tissue, as the b = 0 image does."""
    is_tissue = np.abs(adc / np.median(adc) - 1) < TISSUE_SPREAD
    return _rises_with(adc[is_tissue], trace[is_tissue], MAX_TISSUE_CORRELATION)


def has_dark_fluid(adc: Array) -> bool:
    """Whether the values in a human brain have CSF at their low end and not at their high end."""
    return np.percentile(adc, 2) < DARK_FLUID_LEVEL * np.median(adc) and not _has_bright_fluid(adc)


def _thin_out(image: Image) -> Image:
    """Every few voxels along each long axis, which is several times faster."""
    x, y, z = np.maximum(np.array(image.shape) // VOXELS_PER_AXIS, 1)
    return Image(image.data[::x, ::y, ::z], image.affine @ np.diag([x, y, z, 1]))


def _has_bright_fluid(adc: Array) -> bool:
    return bool(np.percentile(adc, 98) > FLUID_LEVEL * np.median(adc))


def _rises_with(x: Array, y: Array, limit: float) -> bool:
    return len(x) >= MIN_VOXELS and correlation(x, y) > limit
