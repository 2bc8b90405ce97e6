"""Slices and frames of a DSC series that are dropped, duplicated, dark or bright, refilled from the next frames.

A fault scales every voxel of a slice alike, whereas the bolus spares some. So each slice is followed through
time by the voxels that fall least, and compared with the other slices and with the frames around it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import interpolate, ndimage

from bidsapp.imaging import slices
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.slices import Fault

# Of a slice's voxels, by their signal over their own usual one. Those above it hold little blood.
SPARED_QUANTILE = 0.75
# In log signal. Noise and realignable motion stay below it.
MIN_OFFSET = 0.05
# Of the bolus's depth in the slices that show it well. Those through a large stroke hardly do.
BOLUS_TOLERANCE = 0.75
# In frames. A median over these finds runs of under half their length; a longer one would cut off the bolus.
FRAME_WINDOW, SLICE_WINDOW = 5, 11
# A slice with fewer frames left cannot be refilled.
MIN_SOUND_FRAMES = 4


@dataclass(frozen=True)
class FrameRepair:
    series: Image
    # (slices, frames).
    is_refilled: Array
    # Slices that are dropped or duplicated in every frame, and so stay as they are.
    lasting: list[Fault]


def repair_frames(series: Image, times_s: Array) -> FrameRepair:
    """`times_s` has one time for each frame. A series without faults is returned as it is."""
    stack = slices.thin_out(slices.to_stack(series))
    usual = np.median(stack[..., :: max(stack.shape[3] // SLICE_WINDOW, 1)], axis=3)
    tissue = slices.find_tissue(usual)
    is_blank = slices.find_dropped(usual, tissue)
    lasting = slices.list_faults(dropped=is_blank, duplicated=slices.find_copies(usual, tissue))
    tissue[is_blank] = False
    is_spoiled = _find_outliers(_spared_levels(stack, usual, tissue)) | _find_copies(stack, tissue)
    is_spoiled = _with_small_slices(is_spoiled, tissue.sum(axis=(1, 2)) > 0)
    is_spoiled[(~is_spoiled).sum(axis=1) < MIN_SOUND_FRAMES] = False
    if not is_spoiled.any():
        return FrameRepair(series, is_spoiled, lasting)
    stack = slices.to_stack(series).astype(np.float32)
    for index in np.flatnonzero(is_spoiled.any(axis=1)):
        _refill(stack[index], is_spoiled[index], times_s)
    return FrameRepair(slices.from_stack(stack, series), is_spoiled, lasting)


def _spared_levels(stack: Array, usual: Array, tissue: Array) -> Array:
    """The change in log signal of the voxels that fall least, (slices, frames); NaN for slices without tissue."""
    levels = np.full((len(stack), stack.shape[3]), np.nan)
    for index in np.flatnonzero(tissue.any(axis=(1, 2))):
        inside = tissue[index]
        change = slices.log_signal(stack[index][inside].T) - slices.log_signal(usual[index][inside])
        levels[index] = np.quantile(change, SPARED_QUANTILE, axis=1)
    return levels


def _find_outliers(levels: Array) -> Array:
    is_outlier, is_judged = np.zeros(levels.shape, bool), np.isfinite(levels).all(axis=1)
    if not is_judged.any():
        return is_outlier
    levels = levels[is_judged] - np.median(levels[is_judged], axis=1, keepdims=True)
    common, tolerance = _common_course(levels)
    departures = levels - common
    # What lasts is the slice's own: late tissue, leakage, or a head that has moved.
    departures -= ndimage.median_filter(departures, (1, SLICE_WINDOW), mode="mirror")
    is_outlier[is_judged] = np.abs(departures) > tolerance
    return is_outlier


def _common_course(levels: Array) -> tuple[Array, Array]:
    """What a sound slice does in each frame, and how far one may be from that."""
    # The upper median, since bands darken half of the slices.
    common = np.quantile(levels, 0.5, axis=0, method="higher")
    is_blank = common < np.log(slices.MAX_DROPPED_SIGNAL)
    frames = np.arange(len(common))
    common = np.interp(frames, frames[~is_blank], common[~is_blank])
    # The first frames are rightly bright, and a median that repeats the ends keeps them; a dark end is a fault.
    smooth = np.maximum(*(ndimage.median_filter(common, FRAME_WINDOW, mode=end) for end in ("nearest", "mirror")))
    changes = np.abs(ndimage.median_filter(levels, (1, FRAME_WINDOW), mode="nearest"))
    bolus = np.quantile(np.where(changes < -np.log(slices.MAX_DROPPED_SIGNAL), changes, 0), 0.75, axis=0)
    tolerance = MIN_OFFSET + BOLUS_TOLERANCE * ndimage.maximum_filter(bolus, 3)
    return np.where(np.abs(common - smooth) > tolerance, smooth, common), tolerance


def _find_copies(stack: Array, tissue: Array) -> Array:
    """Slices that repeat the frame before; and both of two that are equal in one frame."""
    repeats_slice = slices.find_copies(stack, tissue)
    return slices.find_copies(stack, tissue, axis=3) | repeats_slice | np.roll(repeats_slice, -1, axis=0)


def _with_small_slices(is_spoiled: Array, is_judged: Array) -> Array:
    """A frame that is spoiled in many slices is spoiled in those too small to judge."""
    is_widespread = is_spoiled.sum(axis=0) > is_judged.sum() / 3
    return is_spoiled | (~is_judged[:, None] & is_widespread)


def _refill(frames: Array, is_spoiled: Array, times_s: Array) -> None:
    """Interpolate a slice's spoiled frames, (x, y, frames), in place."""
    sound = np.flatnonzero(~is_spoiled)
    wanted_s = np.clip(times_s[is_spoiled], times_s[sound[0]], times_s[sound[-1]])
    # A cubic keeps most of a peak that a straight line would cut off.
    weights = interpolate.CubicSpline(times_s[sound], np.eye(len(sound)), bc_type="natural")(wanted_s)
    frames[..., is_spoiled] = np.maximum(frames[..., sound] @ weights.T, 0)
