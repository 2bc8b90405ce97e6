"""What the lesion network sees of a scan. Training and prediction both come through here.

The network reads the scan's own axial slices, because resampling across thick slices would blur small lesions
away. Standard space comes to it as each pixel's position, and as the mirror image in the other hemisphere.
"""

import math
from dataclasses import dataclass

import numpy as np

from bidsapp.imaging.grids import downsample, parallel_grid, resample, smooth
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.separable import along_axes, sampling_matrix
from bidsapp.imaging.shading import fit_shading
from bidsapp.imaging.trilinear import sample

PIXEL_MM = 2.0
# A head that is turned further is straightened, which costs an interpolation.
MAX_TURN_DEGREES = 12
# Each slice comes with the scan at these distances above and below it.
TRACE_CONTEXT_MM = (-5, -2, 0, 2, 5)
ADC_CONTEXT_MM = (-3, 0, 3)
# An image's channels are its context, its mirror image and the brain mask. All are 0 if it is absent.
TRACE_CHANNELS = slice(0, 7)
ADC_CHANNELS = slice(7, 12)
PROMINENCE_CHANNEL = 12
# The distance from the midline, y and z.
POSITION_CHANNELS = slice(13, 16)
CHANNEL_COUNT = 16
POSITION_SCALE_MM = 60
# Ratios to the normal level are cut here, and this much is added before their logarithm is taken.
MAX_RATIO = 5
RATIO_OFFSET = 0.25
# Voxels up to this many times the brain's median ADC are tissue.
TISSUE_ADC_RATIO = 1.25
# Below this share of the tissue's ADC, after a blur, tissue may be infarcted and does not set the trace's level.
RESTRICTED_ADC_RATIO = 0.88
RESTRICTED_SIGMA_MM = 3
# A voxel's prominence is its height above the tissue within this distance, in units of the scan's own texture.
SURROUND_SIGMA_MM = 4
PROMINENCE_RANGE = (-2, 16)
PROMINENCE_SCALE = 8
# As log ratios. Outside this range a voxel is fluid or lesion, and no part of the surround.
SURROUND_RANGE = (-0.25, 0.4)
# b × ADC of normal tissue at b = 1000.
NORMAL_DECAY = 0.8

MIRROR = np.diag([-1.0, 1, 1, 1])


@dataclass(frozen=True)
class NormalizedScan:
    """Images on the working grid, as log ratios to their normal level. An absent one is None."""

    trace: Image | None
    adc: Image | None
    # Of the trace. It lets a faint speck count in a clean scan, and not in a noisy one.
    prominence: Image | None
    brain: Image
    to_standard: Array


def tissue_adc(adc: Image, brain: Image) -> float:
    """The median ADC of the brain without its fluid, in the map's unit."""
    values = adc.data[brain.data]
    return float(np.median(values[values < TISSUE_ADC_RATIO * np.median(values)]))


def normalize_scan(
    trace: Image | None,
    adc: Image | None,
    brain: Image,
    to_standard: Array,
    diffuse_ratio: float = 1.0,
    max_turn_degrees: float = MAX_TURN_DEGREES,
) -> NormalizedScan:
    """Divide each image by its normal level, and move it to 2 mm pixels on the scan's own slices.

    The ADC's level is the tissue's median, and the trace's follows the coil's shading. If the whole brain's ADC
    has fallen to `diffuse_ratio` of normal, the levels are those from before the fall.
    """
    own_grid = parallel_grid(brain, np.array([PIXEL_MM, PIXEL_MM, max(brain.spacing_mm[2], PIXEL_MM)]))
    grid = _straightened(own_grid, to_standard, max_turn_degrees)
    working_brain = resample(brain, grid, extend=True)

    def log_ratio(image: Image, level: float | Array) -> Image:
        ratio = np.clip(image.data / level, 0, MAX_RATIO) * brain.data
        working = downsample(image.with_data(ratio), own_grid, extend=True)
        if grid is not own_grid:  # linear interpolation would blur specks away
            working = resample(working, grid, extend=True, cubic=True)
        return grid.with_data(
            np.log((np.maximum(working.data, 0) + RATIO_OFFSET) / (1 + RATIO_OFFSET), dtype=np.float32)
        )

    may_be_normal, prominence = brain.data, None
    if adc is not None:
        typical_adc = tissue_adc(adc, brain)
        is_low = adc.with_data(brain.data & (adc.data < RESTRICTED_ADC_RATIO * typical_adc))
        may_be_normal = smooth(is_low, RESTRICTED_SIGMA_MM).data < 0.5
        adc = log_ratio(adc, typical_adc / diffuse_ratio)
    if trace is not None:
        brightening = math.exp(NORMAL_DECAY * (1 - diffuse_ratio))
        trace = log_ratio(trace, fit_shading(trace, brain, may_be_normal).data / brightening)
        prominence = _prominence(trace, working_brain)
    return NormalizedScan(trace, adc, prominence, working_brain, to_standard)


def network_inputs(scan: NormalizedScan, slices: Array) -> Array:
    """Stack the channels of those slices of the working grid, as float32 (slice, channel, x, y)."""
    grid = scan.brain
    x, y = np.indices(grid.shape[:2], np.float32)[..., None]
    voxels = np.stack(np.broadcast_arrays(x, y, slices.astype(np.float32), np.float32(1)))
    voxel_to_standard = scan.to_standard @ grid.affine
    position_mm = np.tensordot(voxel_to_standard[:3].astype(np.float32), voxels, 1)
    reflection = np.linalg.inv(voxel_to_standard) @ MIRROR @ voxel_to_standard
    mirrored_voxels = np.tensordot(reflection[:3].astype(np.float32), voxels, 1)

    def image_channels(image: Image, context_mm: tuple[int, ...]) -> list[Array]:
        context = [_slices_at(image, slices + mm / grid.spacing_mm[2]) for mm in context_mm]
        return [*context, sample(image.data, mirrored_voxels), grid.data[:, :, slices]]

    channels = np.zeros((CHANNEL_COUNT, *voxels.shape[1:]), np.float32)
    if scan.trace is not None:
        channels[TRACE_CHANNELS] = image_channels(scan.trace, TRACE_CONTEXT_MM)
    if scan.adc is not None:
        channels[ADC_CHANNELS] = image_channels(scan.adc, ADC_CONTEXT_MM)
    if scan.prominence is not None:
        channels[PROMINENCE_CHANNEL] = scan.prominence.data[:, :, slices] / PROMINENCE_SCALE
    position_mm[0] = np.abs(position_mm[0])
    channels[POSITION_CHANNELS] = position_mm / POSITION_SCALE_MM
    return np.ascontiguousarray(np.moveaxis(channels, -1, 0))


def _prominence(log_trace: Image, brain: Image) -> Image:
    relative = log_trace.data - np.median(log_trace.data[brain.data > 0.5])
    is_tissue = (relative > SURROUND_RANGE[0]) & (relative < SURROUND_RANGE[1])
    sums, counts = (smooth(brain.with_data(each), SURROUND_SIGMA_MM) for each in (relative * is_tissue, is_tissue))
    # Where there is no tissue nearby, the surround tends to the brain's median.
    height = relative - sums.data / (counts.data + 0.05)
    texture = max(float(height[is_tissue].std()), 0.01)
    return brain.with_data(np.clip(height / texture, *PROMINENCE_RANGE) * brain.data)


def _straightened(grid: Image, to_standard: Array, max_turn_degrees: float) -> Image:
    """The same slices. If the head is turned further than that within them, the pixels turn with it."""
    rightward = (to_standard @ grid.affine)[0, :2]
    angle = np.arctan2(rightward[1], rightward[0])
    if abs(np.degrees(angle)) <= max_turn_degrees:
        return grid
    shape = np.array([max(grid.shape[:2]), max(grid.shape[:2]), grid.shape[2]])
    turn = np.eye(4)
    turn[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    turn[:3, 3] = (np.array(grid.shape) - 1) / 2 - turn[:3, :3] @ (shape - 1) / 2
    return Image(np.zeros(shape, np.float32), grid.affine @ turn)


def _slices_at(image: Image, positions: Array) -> Array:
    return along_axes(image.data, [None, None, sampling_matrix(image.shape[2], positions)])
