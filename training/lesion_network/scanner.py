"""An echo-planar scan of a phantom, with the faults that scanners add."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.separable import along_axes, blur_matrix, sampling_matrix
from training.lesion_network.phantom import BRAIN_CENTRE_MM, Phantom, column, log_uniform, random_field, soft_step

# Air beside the brain: the centre and radii in mm, and the largest shift of the image there in pixels.
AIR_CAVITIES = (
    ((52, -24, -32), (22, 11, 14), 6),
    ((-52, -24, -32), (22, 11, 14), 6),
    ((0, 32, -28), (20, 16, 16), 7),
    ((0, 66, -5), (28, 12, 24), 5),
    ((0, -8, -34), (16, 10, 14), 4),
    ((30, 20, -42), (16, 12, 14), 3),
    ((-30, 20, -42), (16, 12, 14), 3),
)
# Where signal piles up in the image: the centre and radii in mm.
PILE_UPS = (
    ((50, -25, -28), (22, 5, 9)),
    ((-50, -25, -28), (22, 5, 9)),
    ((0, 45, -20), (20, 8, 9)),
    ((0, 66, -5), (28, 5, 14)),
)
# The chance that 1, 2 or 3 of the phantom's slices make one of the scan's.
SLICE_MERGING_CHANCES = (0.4, 0.35, 0.25)
MIN_SLAB_MM = 18


@dataclass(frozen=True)
class SyntheticScan:
    trace: Image
    # In units of 1/b.
    adc: Image
    brain: Image
    # The core and the haematoma, boolean (2, x, y, z).
    truth: Array
    to_standard: Array


def scan(phantom: Phantom, rng: Generator) -> SyntheticScan:
    """Distort, shade, slice and blur a phantom, add noise, and fit its ADC."""
    signal = phantom.tissue_signal + phantom.fluid_signal
    level = float(np.median(signal[1][phantom.tissue > 0.8]))
    masks = np.stack([phantom.brain, phantom.core, phantom.haematoma])
    phase_axis = 1 if rng.random() < 0.88 else 0
    if rng.random() < 0.3:
        _add_edge_artefacts(signal, phantom, level, rng)
    if rng.random() < (0.3 if phantom.is_real else 0.9):
        signal, masks = _distort(signal, masks, phantom, phase_axis, rng)
    if rng.random() < (0.3 if phantom.is_real else 0.6):
        _add_pile_ups(signal, phantom, rng)
    signal *= _shading(phantom, rng)
    if rng.random() < 0.3:
        signal += rng.uniform(0.02, 0.1) * np.roll(signal, int(rng.integers(45, 62)), axis=1 + phase_axis)

    signal, masks, affine = _slice(signal, masks, phantom.grid, rng)
    grid = Image(masks[0], affine)
    signal = _spoil_volumes(signal, rng)
    signal = _blur_and_add_noise(signal, level * (0.5 if phantom.is_real else 1), phantom.is_real, rng)
    b0, trace = np.maximum(signal, 1e-3 * level)
    adc = np.maximum(np.log(b0 / trace), 0)
    if rng.random() < 0.2:  # some scanners zero the ADC where the signal is weak
        adc *= b0 > rng.uniform(0.2, 0.6) * level * np.exp(phantom.decay)

    # Registration is never exact.
    error = np.eye(4)
    error[:3, :3] = Rotation.from_rotvec(rng.normal(0, [3, 1, 1]), degrees=True).as_matrix()
    error[:3, 3] = rng.normal(0, [0.7, 2, 2.5])
    brain = masks[0] > 0.5
    return SyntheticScan(
        trace=grid.with_data(trace),
        adc=grid.with_data(adc),
        brain=grid.with_data(brain),
        truth=(masks[1:] > 0.5) & brain,
        to_standard=error @ phantom.to_standard,
    )


def _add_edge_artefacts(signal: Array, phantom: Phantom, level: float, rng: Generator) -> None:
    """Bright scraps on the brain's surface: fat that was not suppressed, dura, and signal from the scalp."""
    nearby = smooth(phantom.grid.with_data(phantom.brain), 2.5).data
    is_surface = (nearby > 0.2) & (nearby < 0.6)
    for _ in range(rng.integers(1, 6)):
        centre_mm = phantom.draw_point_mm(is_surface, rng)
        scrap = soft_step(rng.uniform(4, 22) - phantom.distance_mm(centre_mm, rng.uniform(0.5, 1.5, 3)), 6)
        scrap *= soft_step(0.55 - nearby, 0.2) * soft_step(nearby - 0.15, 0.2) * (1 - phantom.tissue)
        signal += column([rng.uniform(1.2, 2.5), 1]) * level * rng.uniform(0.5, 2) * scrap


def _distort(signal: Array, masks: Array, phantom: Phantom, axis: int, rng: Generator) -> tuple[Array, Array]:
    """Shift each voxel along the phase-encoding axis, so that signal piles up beside air and bone."""
    strength = rng.choice([-1, 1]) * rng.uniform(0.3, 1.4)
    shift = np.zeros(phantom.grid.shape, np.float32)
    for centre_mm, radii_mm, pixels in AIR_CAVITIES:
        distance = phantom.distance_mm(rng.normal(centre_mm, 3), radii_mm * rng.uniform(0.75, 1.25, 3))
        shift += np.float32(strength * pixels * rng.uniform(0.3, 1.3)) * np.exp(-np.minimum(distance**2, 20))
    # Eddy currents shift the weighted images a little further, so a pile-up's ADC is not always normal.
    signal[1] *= 1 + np.minimum(np.abs(shift) / 4, 1) * 0.15 * (random_field(phantom.grid, 8, rng) + 0.5)

    size = shift.shape[axis]
    own = np.indices(shift.shape, np.float32, sparse=True)[axis]
    target = np.clip(own + shift, 0, size - 1.001)
    low = np.floor(target)
    stride = int(np.prod(shift.shape[axis + 1 :]))
    cells = np.arange(shift.size) + ((low - own) * stride).astype(np.intp).ravel()
    upper_share = (target - low).ravel()

    def moved(field: Array) -> Array:
        upper = field.ravel() * upper_share
        total = np.bincount(cells, field.ravel() - upper, shift.size)
        total[stride:] += np.bincount(cells, upper, shift.size)[:-stride]
        return total.reshape(shift.shape).astype(np.float32)

    fields = np.stack([moved(each) if each.any() else each for each in (np.ones_like(shift), *signal, *masks)])
    # Voxels that are pulled apart leave gaps between them, which a real image does not have.
    spread = along_axes(fields, [blur_matrix(size, 1.2) if each == axis else None for each in range(3)])
    fields = np.where(spread[0] < 0.85, spread, fields)
    density, signal, masks = np.maximum(fields[0], 1e-3), fields[1:3], fields[3:]
    # A mask that is drawn on the distorted image holds its pile-ups.
    masks[0] = np.maximum(masks[0], np.minimum(masks[0], 1) * density)
    return signal, masks / density


def _add_pile_ups(signal: Array, phantom: Phantom, rng: Generator) -> None:
    """Streaks over the petrous bones and sinuses, brighter than a smooth distortion makes them."""
    strength = rng.uniform(0.5, 3.5)
    bend = np.exp(0.25 * random_field(phantom.grid, 10, rng))
    gain = np.ones(phantom.grid.shape, np.float32)
    for centre_mm, radii_mm in PILE_UPS:
        distance = phantom.distance_mm(rng.normal(centre_mm, [4, 5, 4]), radii_mm * rng.uniform(0.6, 1.5, 3))
        gain += np.float32(strength * rng.uniform(0.2, 1.2)) * np.exp(-np.minimum((bend * distance) ** 2, 20))
    signal[0] *= gain ** rng.uniform(0.7, 1.05)
    signal[1] *= gain


def _shading(phantom: Phantom, rng: Generator) -> Array:
    """A coil's sensitivity: a slope of up to about threefold, brighter edges, and smooth bumps."""
    centred = (phantom.position_mm - column(BRAIN_CENTRE_MM)) / 80
    slopes = rng.normal(0, 0.3 if rng.random() < 0.35 else 0.08, 3).astype(np.float32)
    bowl = rng.uniform(-0.15, 0.2) if phantom.is_real or rng.random() < 0.65 else rng.uniform(0.2, 0.9)
    bumps = rng.uniform(0, 0.12) * random_field(phantom.grid, rng.uniform(35, 70), rng)
    radius_squared = np.minimum(np.einsum("i...,i...", centred, centred), 1.3)
    sensitivity = np.exp(np.tensordot(slopes, centred, 1) + bowl * (radius_squared - 0.5) + bumps)
    if rng.random() < 0.15:  # coil elements close to the scalp
        for direction in rng.normal([0, -0.4, 0.3], 1, (rng.integers(2, 6), 3)):
            element_mm = BRAIN_CENTRE_MM + (85, 102, 88) * direction / np.linalg.norm(direction)
            sensitivity *= 1 + rng.uniform(0.8, 3) * np.exp(-phantom.distance_mm(element_mm) / rng.uniform(18, 35))
    return sensitivity


def _slice(signal: Array, masks: Array, grid: Image, rng: Generator) -> tuple[Array, Array, Array]:
    """Merge slices into thicker ones, and sometimes keep only a slab. Returns the new affine too."""
    step = int(rng.choice([1, 2, 3], p=SLICE_MERGING_CHANCES))
    areas = masks[0].sum(axis=(0, 1))
    first, stop = np.flatnonzero(areas > 10)[[0, -1]] + [0, 1]
    if rng.random() < 0.15:
        length = int(rng.uniform(MIN_SLAB_MM, 110) / grid.spacing_mm[2])
        first = max(first, int(areas.argmax() - rng.uniform(0.1, 0.9) * length))
        stop = min(stop, first + length)
    count = (stop - first) // step
    merging = np.zeros((count, grid.shape[2]), np.float32)
    merging[:, first : first + count * step] = np.repeat(np.eye(count), step, axis=1) / step
    to_fine = np.diag([1.0, 1, step, 1])
    to_fine[2, 3] = first + (step - 1) / 2
    signal, masks = (along_axes(each, [None, None, merging]) for each in (signal, masks))
    return signal, masks, grid.affine @ to_fine


def _spoil_volumes(signal: Array, rng: Generator) -> Array:
    """Let the head move a little between the two images, and slices vary in brightness."""
    _, columns, rows, slices = signal.shape
    if rng.random() < 0.4:
        shifts = rng.normal(0, 0.35, 2)
        matrices = [sampling_matrix(n, np.arange(n) + by) for n, by in zip((columns, rows), shifts, strict=True)]
        signal[0] = along_axes(signal[0], [*matrices, None])
    if rng.random() < 0.3:
        signal *= np.exp(rng.normal(0, rng.uniform(0.01, 0.06), (2, 1, 1, slices))).astype(np.float32)
    if rng.random() < 0.1:
        signal[rng.integers(2), :, :, rng.integers(slices)] *= rng.uniform(0.6, 0.9)
    return signal


def _blur_and_add_noise(signal: Array, level: float, is_real: bool, rng: Generator) -> Array:
    """Rician noise, and a point spread from sharpened to that of 3.5 mm pixels."""

    def blurred(data: Array, sigma: float, across: float = 0) -> Array:
        sigmas = np.round([sigma, sigma, across], 1).tolist()
        return along_axes(data, list(map(blur_matrix, data.shape[1:], sigmas)))

    sharpness = rng.random()
    if sharpness < (0.7 if is_real else 0.25):
        signal = signal + rng.uniform(0, 1.2) * (signal - blurred(signal, 0.8))
    elif sharpness > 0.45:
        signal = blurred(signal, rng.uniform(0.3, 0.85), rng.uniform(0, 0.6))
    noise = blurred(rng.standard_normal(signal.shape, np.float32), rng.uniform(0, 0.7))
    sigmas = level * log_uniform(0.015, 0.12, rng) * column([rng.uniform(1, 2), 1])
    floor = level * rng.uniform(0, 0.25)
    return np.hypot(signal + sigmas * noise / noise.std(), np.float32(floor))
