"""Artefacts of known size, added to an anatomical scan."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from bidsapp.imaging.image import Image, apply_affine
from bidsapp.imaging.slices import from_stack, to_stack


def with_ghosts(scan: Image, rng: Generator, shift_mm: float = 5) -> Image:
    """The head moves during a third of the phase-encoding steps, which run along the slices' columns."""
    stack = to_stack(scan)
    spectrum = np.fft.fft2(stack)
    moves = rng.normal(0, shift_mm / scan.spacing_mm.min(), (2, len(stack), 1, stack.shape[2]))
    moves *= rng.random(moves.shape[1:]) < 1 / 3
    rows, columns = np.fft.fftfreq(stack.shape[1])[:, None], np.fft.fftfreq(stack.shape[2])
    phase = np.exp(-2j * np.pi * (moves[0] * rows + moves[1] * columns))
    return from_stack(np.abs(np.fft.ifft2(spectrum * phase)).astype(np.float32), scan)


def with_shifted_slices(scan: Image, rng: Generator, shift_mm: float = 6) -> Image:
    """The head moves between the two passes of an interleaved scan."""
    stack = to_stack(scan).copy()
    stack[::2] = np.roll(stack[::2], round(shift_mm / scan.spacing_mm.min()), rng.integers(1, 3))
    return from_stack(stack, scan)


def with_dark_slice(scan: Image, rng: Generator, gain: float = 0.6) -> Image:
    stack = to_stack(scan).copy()
    stack[len(stack) // 2 + rng.choice([-3, 3])] *= gain
    return from_stack(stack, scan)


def clipped(scan: Image, rng: Generator, percentile: float = 90) -> Image:
    """At that percentile of the middle of the image, which is brain."""
    middle = scan.data[tuple(slice(size // 3, 2 * size // 3) for size in scan.shape)]
    return scan.with_data(np.minimum(scan.data, np.percentile(middle, percentile)))


def wrapped(scan: Image, rng: Generator, cut_share: float = 0.1) -> Image:
    """The field of view misses that share of the head at each side of the slices' columns, which folds in."""
    axis = max({0, 1, 2} - {scan.slice_axis})
    data = np.moveaxis(scan.data, axis, 0).astype(np.float32)
    profile = ndimage.uniform_filter(data, 3)[:, data.shape[1] // 2].max(axis=1)
    first, *_, last = np.flatnonzero(profile > 0.3 * profile.max())
    start, stop = (round(first + share * (last - first)) for share in (cut_share, 1 - cut_share))
    power = np.zeros((stop - start, *data.shape[1:]), np.float32)
    np.add.at(power, (np.arange(len(data)) - start) % len(power), data**2)
    affine = scan.affine.copy()
    affine[:3, 3] = apply_affine(scan.affine, start * (np.arange(3) == axis))
    return Image(np.moveaxis(np.sqrt(power), 0, axis), affine)


# By the words with which the checks name them.
ARTEFACTS = {
    "ghosts": with_ghosts,
    "shifted slices": with_shifted_slices,
    "dark slice": with_dark_slice,
    "clipped": clipped,
    "wrap-around": wrapped,
}
