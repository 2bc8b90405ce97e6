"""Slices of one volume that are dropped, duplicated, dark or banded, as their neighbours show.

A stack is an array with the slices along its first axis. A fault changes a whole slice at once, whereas
anatomy and an infarct change part of it, and go on into the next.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.masks import otsu_threshold

# Pixels across a slice that are enough for a median.
SAMPLED_MATRIX = 64
# And those that are enough to tell two slices apart.
COMPARED_MATRIX = 16
# The most slices in a row that the slices on either side can vouch for.
MAX_RUN = 3
# Of the head's median. Air and most of the scalp are darker on an echo-planar image.
MIN_TISSUE_SIGNAL = 0.5
# Of the largest slice. The median of a smaller one follows its anatomy.
MIN_AREA_SHARE = 0.2
# Of the volume's median. A darker slice is mostly noise, so no gain restores it.
MAX_DROPPED_SIGNAL = 0.2
# In log signal. Anatomy reaches 0.11, in the slices of a sagittal scan that hold the midline.
MIN_OFFSET = 0.13
# In log signal, between odd and even slices. Cross-talk in usable scans reaches 0.05.
MIN_BANDING = 0.07
MIN_BANDED_SLICES = 6
# With more copies than this, they come from resampling or from a phantom without noise.
MAX_COPIED_SHARE = 0.2


@dataclass(frozen=True)
class Fault:
    """Slices, counted from 0, that are `dropped`, `duplicated`, `dark`, `bright` or `banded`."""

    kind: str
    slices: tuple[int, ...]


def acquired_axis(image: Image) -> int:
    """The axis across the slices. Where voxels are cubes, it is the short side of a square matrix."""
    shortest = int(np.argmin(image.shape))
    width, height = np.delete(image.shape, shortest)
    is_as_thick = np.isclose(image.spacing_mm[shortest], image.spacing_mm.max(), rtol=0.05)
    return shortest if is_as_thick and width == height > image.shape[shortest] else image.slice_axis


def to_stack(image: Image) -> Array:
    """A view of the data."""
    return np.moveaxis(image.data, acquired_axis(image), 0)


def from_stack(stack: Array, grid: Image) -> Image:
    return grid.with_data(np.moveaxis(stack, 0, acquired_axis(grid)))


def thin_out(stack: Array, matrix: int = SAMPLED_MATRIX) -> Array:
    """A view with fewer pixels in each slice."""
    step = max(min(stack.shape[1:3]) // matrix, 1)
    return stack[:, ::step, ::step]


def find_tissue(stack: Array) -> Array:
    """The pixels of `thin_out(stack)` by which slices are judged. A spoiled slice gets its neighbours'."""
    padded = np.pad(np.maximum(thin_out(stack), 0), [(MAX_RUN, MAX_RUN), (0, 0), (0, 0)])
    bridged = ndimage.grey_closing(padded, (MAX_RUN + 2, 1, 1))[MAX_RUN:-MAX_RUN]
    root = np.sqrt(bridged)
    head = bridged[root >= min(otsu_threshold(root), root.max())]
    tissue = ndimage.binary_erosion(bridged > MIN_TISSUE_SIGNAL * np.median(head), np.ones((1, 3, 3)))
    areas = tissue.sum(axis=(1, 2), keepdims=True)
    return tissue & (areas >= MIN_AREA_SHARE * areas.max())


def slice_medians(stack: Array, tissue: Array) -> Array:
    """The tissue's median in each slice, (slices, ...); NaN where there is none."""
    medians = np.full((len(stack), *stack.shape[3:]), np.nan)
    for index in np.flatnonzero(tissue.any(axis=(1, 2))):
        medians[index] = np.median(stack[index][tissue[index]], axis=0)
    return medians


def log_signal(signal: Array) -> Array:
    return np.log(np.maximum(signal, np.finfo(np.float32).tiny), dtype=np.float32)


def find_dropped(stack: Array, tissue: Array) -> Array:
    """Which slices have next to no signal, (slices, ...)."""
    sampled = thin_out(stack)
    if not tissue.any():
        return np.zeros((len(stack), *stack.shape[3:]), bool)
    return slice_medians(sampled, tissue) < MAX_DROPPED_SIGNAL * np.median(sampled[tissue], axis=0)


def find_copies(stack: Array, tissue: Array, axis: int = 0) -> Array:
    """Which slices equal the one before them along an axis, (slices, ...). Noise never repeats itself."""
    sampled = thin_out(stack, COMPARED_MATRIX)
    is_judged = tissue.any(axis=(1, 2)) & (len(stack) > 1)
    is_copy = (sampled == np.roll(sampled, 1, axis)).all(axis=(1, 2)) & (np.ptp(sampled, axis=(1, 2)) > 0)
    is_copy[~is_judged] = False
    return is_copy & (is_copy.sum() <= MAX_COPIED_SHARE * is_copy[is_judged].size)


def fill_dropped(stack: Array, tissue: Array) -> tuple[Array, list[Fault]]:
    """A 3D stack with its dropped slices interpolated. Duplicates are only named: either may be the true one."""
    is_dropped = find_dropped(stack, tissue)
    faults = list_faults(dropped=is_dropped, duplicated=find_copies(stack, tissue))
    if not is_dropped.any():
        return stack, faults
    filled, kept = stack.copy(), np.flatnonzero(~is_dropped)
    for index in np.flatnonzero(is_dropped):
        position = np.interp(index, kept, np.arange(len(kept)))
        before, after = stack[kept[int(np.floor(position))]], stack[kept[int(np.ceil(position))]]
        filled[index] = before + position % 1 * (after - before)
    return filled, faults


def find_offsets(stack: Array, tissue: Array) -> tuple[Array, list[Fault]]:
    """The log of the gain that a fault has given each slice of a 3D stack; 0 for the sound ones."""
    steps = slice_medians(np.diff(log_signal(thin_out(stack)), axis=0), tissue[1:] & tissue[:-1])
    bands = _find_bands(steps)
    runs = _find_runs(steps - np.diff(bands))
    faults = list_faults(banded=bands != 0, dark=runs < 0, bright=runs > 0)
    return (bands + runs).astype(np.float32), faults


def list_faults(**kinds: Array) -> list[Fault]:
    """From a boolean for each slice, by kind."""
    return [Fault(kind, tuple(np.flatnonzero(each).tolist())) for kind, each in kinds.items() if each.any()]


def describe_faults(faults: Iterable[Fault]) -> str:
    """Such as `1 dark and 2 dropped slices`."""
    counts = Counter(fault.kind for fault in faults for _ in fault.slices)
    listed = " and ".join(f"{count} {kind}" for kind, count in counts.items())
    return f"{listed} slice" if counts.total() == 1 else f"{listed} slices"


def _find_bands(steps: Array) -> Array:
    """Offsets for every other slice. Motion between the two interleaved passes takes signal from one of them."""
    is_odd = np.arange(len(steps) + 1) % 2 == 1
    above_neighbours = -np.diff(steps) / 2
    odd_above_even = np.where(is_odd[1:-1], above_neighbours, -above_neighbours)
    measured = odd_above_even[np.isfinite(odd_above_even)]
    if len(measured) < MIN_BANDED_SLICES or abs(banding := np.median(measured)) < MIN_BANDING:
        return np.zeros(len(is_odd))
    return -abs(banding) * (is_odd == (banding < 0))


def _find_runs(steps: Array) -> Array:
    """Offsets for short runs of slices that stand apart from two slices that agree with each other."""
    offsets = np.zeros(len(steps) + 1)
    # Dark runs go first, since a sound slice between two dark ones looks bright.
    for sign, length in product((-1, 1), range(1, MAX_RUN + 1)):
        for start in range(1, len(offsets) - length):
            left_over = (steps - np.diff(offsets))[start - 1 : start + length]
            levels = np.cumsum(left_over)
            run, far_side = levels[:-1], levels[-1]
            apart = np.minimum(sign * run, sign * (run - far_side)).min()
            if apart > MIN_OFFSET and abs(far_side) < apart:
                offsets[start : start + length] += run - far_side * np.arange(1, length + 1) / (length + 1)
    return offsets
