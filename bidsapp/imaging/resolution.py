"""A scan's true resolution, measured from the brain itself, and a copy of it at a common one.

A header gives the voxel size, which says little of a scan that was filtered, interpolated or blurred by motion.
But the power spectrum of anything made of sharp boundaries falls with the cube of the frequency (Porod's law).
Swelling lowers a brain's spectrum and keeps that shape, whereas blur bends it down.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, optimize

from bidsapp.imaging.grids import FWHM_PER_SIGMA, bounding_box, crop, every_few_voxels, smooth
from bidsapp.imaging.image import Array, Image

POROD_EXPONENT = 3
# In radians per mm: the rings that are fitted, and where noise has taken over.
RING_EDGES = np.linspace(0.4, 1.0, 7)
NOISE_FREQUENCY = 1.95
# A ring with less signal than this share of the noise is read as having that much.
LEAST_SIGNAL = 0.05
# The brain's edge is faded out over this blur, since a stripped scan's is sharp whatever the scan.
FADE_SIGMA_MM = 4
MARGIN_MM = 8
# Working copies have no smaller voxels than about half of these.
PIXEL_MM, SLICE_MM = 1.5, 2.5
# Small voxels were interpolated from thick slices if one plane is this much sharper than the other two. Those
# show only this share of the slices' blur, since one of their axes is sharp and the other aliased.
INTERPOLATED_VARIANCE_MM2, SEEN_SHARE = 0.3, 0.2
# Every copy is blurred at least this much, or its noise would pass for detail.
LEAST_BLUR_VARIANCE_MM2 = 0.5


@dataclass(frozen=True)
class Resolution:
    """The spread of a point, as variances in mm². That of a slice is its thickness squared over 12."""

    within_mm2: float
    across_mm2: float

    @property
    def fwhm_mm(self) -> float:
        """Within the slices."""
        return FWHM_PER_SIGMA * float(np.sqrt(max(self.within_mm2, 0)))

    @property
    def thickness_mm(self) -> float:
        return float(np.sqrt(12 * self.across_mm2))

    def along_axes(self, slice_axis: int) -> Array:
        return np.where(np.arange(3) == slice_axis, self.across_mm2, self.within_mm2)


# Coarse enough for a blurred low-field scan, and about the same along each axis, so that the plane matters little.
COMMON = Resolution(within_mm2=1.9**2, across_mm2=7**2 / 12)


@dataclass(frozen=True)
class MeasuredScan:
    """A working copy of a scan around its brain, with the resolution that it has."""

    image: Image
    brain: Image
    slice_axis: int
    resolution: Resolution

    @property
    def in_plane(self) -> Array:
        return np.arange(3) != self.slice_axis

    def blurred_to(self, wanted: Resolution) -> Image:
        within_mm2 = max(wanted.within_mm2 - self.resolution.within_mm2, LEAST_BLUR_VARIANCE_MM2)
        across_mm2 = wanted.across_mm2 - self.resolution.across_mm2
        across_mm = sigma_for_variance_mm(across_mm2, self.image.spacing_mm[self.slice_axis])
        return smooth(self.image, np.where(self.in_plane, np.sqrt(within_mm2), across_mm))


def measure_resolution(scan: Image, brain: Image) -> MeasuredScan:
    """Measure a bias-corrected scan of any contrast."""
    copy, inside = _working_copy(scan, brain)
    fade = np.clip(5 * smooth(inside, FADE_SIGMA_MM).data - 4, 0, 1)
    detail = copy.with_data((copy.data - np.median(copy.data[inside.data])) * fade)
    axis = scan.slice_axis
    across_mm2 = max(scan.spacing_mm[axis], copy.spacing_mm[axis]) ** 2 / 12
    if scan.spacing_mm[axis] < SLICE_MM:
        axis, across_mm2 = _hidden_slices(detail) or (axis, across_mm2)
    # Thick slices smear oblique sulci, so all scans are measured at one thickness.
    sigma_mm = sigma_for_variance_mm(COMMON.across_mm2 - across_mm2, copy.spacing_mm[axis])
    within_mm2 = _blur_variance_mm2(smooth(detail, sigma_mm * (np.arange(3) == axis)), axis)
    return MeasuredScan(copy, inside, axis, Resolution(within_mm2, float(across_mm2)))


def sigma_for_variance_mm(variance_mm2: float, spacing_mm: float) -> float:
    """The sigma of a Gaussian whose samples have that variance. With coarse samples it is more than the root."""
    if variance_mm2 < 1e-3 * spacing_mm**2:
        return 0.0
    offsets_mm = np.arange(-32, 33) * spacing_mm

    def excess(sigma_mm: float) -> float:
        return np.average(offsets_mm**2, weights=np.exp(-0.5 * (offsets_mm / sigma_mm) ** 2)) - variance_mm2

    return optimize.brentq(excess, 0.1 * spacing_mm, spacing_mm + 2 * np.sqrt(variance_mm2))


def _working_copy(scan: Image, brain: Image) -> tuple[Image, Image]:
    """Every few voxels of a fine scan, blurred to their new size."""
    box = bounding_box(brain, MARGIN_MM)
    is_thin = scan.spacing_mm[scan.slice_axis] < SLICE_MM
    largest_mm = np.where((np.arange(3) == scan.slice_axis) & ~is_thin, SLICE_MM, PIXEL_MM)
    steps = np.maximum((largest_mm / scan.spacing_mm + 0.01).astype(int), 1)
    blurred = smooth(crop(scan, box), scan.spacing_mm * np.sqrt(steps**2 - 1) / FWHM_PER_SIGMA)
    return every_few_voxels(blurred, steps), every_few_voxels(crop(brain, box), steps)


def _hidden_slices(detail: Image) -> tuple[int, float] | None:
    """The axis and variance of the thick slices that a scan with small voxels was made from, if it was."""
    by_plane = np.array([_blur_variance_mm2(detail, axis) for axis in range(3)])
    axis = int(by_plane.argmin())
    excess_mm2 = float(np.delete(by_plane, axis).mean() - by_plane[axis])
    return (axis, excess_mm2 / SEEN_SHARE) if excess_mm2 > INTERPOLATED_VARIANCE_MM2 else None


def _blur_variance_mm2(detail: Image, slice_axis: int) -> float:
    """Fit a Gaussian blur to the mean power spectrum of the slices. Fine anatomy can give a little under 0."""
    stack = np.moveaxis(detail.data, slice_axis, 0)
    rows, columns = (fft.next_fast_len(size, real=True) for size in stack.shape[1:])
    row_mm, column_mm = np.delete(detail.spacing_mm, slice_axis)
    power = (np.abs(fft.rfft2(stack, (rows, columns))) ** 2).sum(axis=0, dtype=float)
    frequency = 2 * np.pi * np.hypot(fft.fftfreq(rows, row_mm)[:, None], fft.rfftfreq(columns, column_mm))

    noise_frequency = min(NOISE_FREQUENCY, 0.9 * frequency.max())
    noise = power[np.abs(frequency / noise_frequency - 1) < 0.08].mean()
    rings = np.digitize(frequency, RING_EDGES)
    numbers = np.intersect1d(rings, np.arange(1, len(RING_EDGES)))
    if len(numbers) < 2 or not noise:
        return float(row_mm * column_mm / 12)
    centres = np.array([frequency[rings == number].mean() for number in numbers])
    totals = np.array([power[rings == number].mean() for number in numbers])
    signal = np.maximum(totals - noise, LEAST_SIGNAL * noise)
    slope, _ = np.polyfit(centres**2, np.log(signal * centres**POROD_EXPONENT), 1, w=signal / totals)
    return -float(slope)
