"""Heads without an acute lesion: synthesised from label maps, or warped from volunteers' scans."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from bidsapp.imaging.grids import box_grid, smooth
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.lesion_inputs import MIRROR, PIXEL_MM
from bidsapp.imaging.trilinear import sample
from training.lesion_network.phantom import BRAIN_CENTRE_MM, Phantom, column, log_uniform, random_field, soft_step
from training.lesion_network.sources import CLASS_GRID, CLASSES, Sources, Volunteer

FIELD_OF_VIEW_MM = np.array([160.0, 192, 144])
FLUID_ADC = 3.0
# Normal ADCs in 10⁻³ mm²/s, and the range of each tissue's brightness over white matter's at b = 1000.
TISSUES = {
    "cortex": (0.82, (1.0, 1.65)),
    "white": (0.73, (1.0, 1.0)),
    "nuclei": (0.74, (0.85, 1.2)),
    "putamen": (0.7, (0.55, 1.2)),
    "pallidum": (0.68, (0.3, 0.9)),
    "brainstem": (0.7, (0.9, 1.25)),
    "cerebellum": (0.72, (1.05, 1.55)),
    "leukoaraiosis": (1.2, (0.9, 1.35)),
    "choroid": (1.7, (0.3, 0.9)),
}
# Normal places that are brighter on the trace, on both sides: the centre and radii in mm, and the largest gain.
BRIGHT_PLACES = {
    "internal capsule": ((22, -17, 10), (5, 7, 22), 0.35),
    "corona radiata": ((24, -22, 35), (7, 12, 16), 0.25),
    "cerebral peduncle": ((13, -19, -14), (6, 5, 9), 0.3),
    "decussation of the cerebellar peduncles": ((0, -23, -17), (5, 5, 5), 0.45),
    "splenium": ((6, -41, 17), (14, 6, 7), 0.35),
    "insula": ((39, 2, -2), (7, 22, 14), 0.25),
    "cingulate": ((4, 25, 22), (8, 28, 22), 0.25),
    "hippocampus": ((26, -16, -19), (10, 18, 9), 0.25),
}


def synthetic_host(sources: Sources, rng: Generator) -> Phantom:
    """A label map with random age, tissue contrast and b-value."""
    grid, to_standard, position_mm = _random_pose(rng)
    head = sources.heads[rng.integers(len(sources.heads))]
    indices = nearest_voxels(CLASS_GRID, _either_side(position_mm, rng))
    stored = np.asarray(head).reshape(-1, len(CLASSES)).take(indices, axis=0)
    shares = dict(zip(CLASSES, np.moveaxis(stored, -1, 0).astype(np.float32, order="C") / 255, strict=True))
    brain = _vary_fluid(shares, grid, rng)

    b = 1.0 if rng.random() < 0.6 else rng.uniform(0.7, 2.6)  # in ms/µm²
    # Kurtosis slows the decay at high b.
    effective_b = b * (1 - 0.12 * (b - 1)) * rng.uniform(0.92, 1.1)
    tissue_signal = np.zeros((2, *grid.shape), np.float32)
    for name, (normal_adc, brightness) in TISSUES.items():
        adc = normal_adc * rng.uniform(0.93, 1.07)
        unweighted = rng.uniform(*brightness) * np.exp(adc)
        tissue_signal += column([unweighted, unweighted * np.exp(-effective_b * adc)]) * shares[name]
    pure_fluid = log_uniform(4.5, 11, rng) * np.exp([0, -b * FLUID_ADC]).astype(np.float32)

    phantom = Phantom(
        grid=grid,
        to_standard=to_standard,
        position_mm=position_mm,
        tissue_signal=tissue_signal,
        fluid_signal=column(pure_fluid) * shares["fluid"],
        pure_fluid=pure_fluid,
        decay=0.77 * effective_b,
        tissue=np.sum([shares[name] for name in TISSUES if name != "choroid"], axis=0),
        grey=np.sum([shares[name] for name in ("cortex", "nuclei", "putamen", "cerebellum")], axis=0),
        brain=brain,
        core=np.zeros(grid.shape, np.float32),
        haematoma=np.zeros(grid.shape, np.float32),
    )
    _add_texture(phantom, rng)
    return phantom


def real_host(volunteer: Volunteer, rng: Generator) -> Phantom:
    """A volunteer's scan in a new pose and shape, with its signal divided between tissue and fluid."""
    grid, to_standard, position_mm = _random_pose(rng)
    to_voxels = np.linalg.inv(volunteer.to_standard @ volunteer.trace.affine)
    voxels = _transform(to_voxels, _either_side(position_mm, rng))
    images = np.stack([each.data for each in (volunteer.b0, volunteer.trace, volunteer.tissue, volunteer.brain)])
    b0, trace, tissue, brain = sample(images, voxels)
    brain *= (np.abs(voxels - column(volunteer.trace.shape) / 2 + 0.5) < column(volunteer.trace.shape) / 2).all(0)

    tissue_signal = tissue * np.stack([np.minimum(b0, trace * np.float32(np.exp(volunteer.decay))), trace])
    level = np.median(trace[brain > 0.5])
    fluid_level = np.percentile(b0[brain > 0.5], 99)
    return Phantom(
        grid=grid,
        to_standard=to_standard,
        position_mm=position_mm,
        tissue_signal=tissue_signal,
        fluid_signal=np.stack([b0, trace]) - tissue_signal,
        pure_fluid=np.array([fluid_level, 0.25 * level], np.float32),
        decay=volunteer.decay,
        tissue=tissue * brain,
        grey=tissue * soft_step(0.92 - smooth(grid.with_data(tissue), 3).data, 0.1),
        brain=brain,
        core=np.zeros(grid.shape, np.float32),
        haematoma=np.zeros(grid.shape, np.float32),
        is_real=True,
    )


def nearest_voxels(grid: Image, position_mm: Array) -> Array:
    """The flat index of the voxel of `grid` that is nearest to each of (3, ...) positions."""
    voxels = np.rint(_transform(np.linalg.inv(grid.affine), position_mm)).astype(np.intp)
    return np.ravel_multi_index(tuple(voxels), grid.shape, mode="clip")


def _transform(affine: Array, points: Array) -> Array:
    return np.tensordot(affine[:3, :3].astype(np.float32), points, 1) + column(affine[:3, 3])


def _either_side(position_mm: Array, rng: Generator) -> Array:
    return _transform(MIRROR, position_mm) if rng.random() < 0.5 else position_mm


def _random_pose(rng: Generator) -> tuple[Image, Array, Array]:
    """A grid, its affine map to standard space, and its true map, which also bends."""
    grid = box_grid(-FIELD_OF_VIEW_MM / 2, FIELD_OF_VIEW_MM / 2, PIXEL_MM)
    grid = Image(grid.data, grid.affine @ np.diag([1, 1, rng.uniform(1, 1.2), 1]))
    spread = 2.5 if rng.random() < 0.15 else 1
    angles = rng.normal([-5, 0, 0], np.multiply(spread, [10, 4, 6]))
    scales = rng.uniform(1.02, 1.16) * rng.uniform([0.98, 0.96, 0.96], [1.1, 1.04, 1.06])
    to_standard = np.eye(4)
    to_standard[:3, :3] = np.diag(scales) @ Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    centre_mm = grid.affine[:3] @ [*(np.array(grid.shape) - 1) / 2, 1]
    to_standard[:3, 3] = rng.normal(BRAIN_CENTRE_MM, 2) - to_standard[:3, :3] @ centre_mm

    position_mm = _transform(to_standard @ grid.affine, np.indices(grid.shape, np.float32))
    for scale_mm, size_mm in ((40, rng.uniform(0.5, 2.5)), (12, rng.uniform(0.3, 1.2))):
        position_mm += size_mm * np.stack([random_field(grid, scale_mm, rng) for _ in range(3)])
    return grid, to_standard, position_mm


def _vary_fluid(shares: dict[str, Array], grid: Image, rng: Generator) -> Array:
    """Narrow the sulci of some heads, since the label maps are of the old. Returns a soft brain mask."""
    fluid = shares["fluid"]
    inside = np.sum(list(shares.values()), axis=0)
    nearby_tissue = smooth(grid.with_data(inside - fluid), 3).data
    is_deep = smooth(grid.with_data(inside), 8).data > 0.93
    brain = soft_step(nearby_tissue - rng.uniform(0.12, 0.4), 0.2)
    brain = np.maximum(np.maximum(brain, is_deep), inside - fluid > 0.5)
    if rng.random() < 0.5:
        filled = fluid * soft_step(nearby_tissue - rng.uniform(0.45, 0.7), 0.4) * rng.uniform(0.4, 0.95)
        shares["fluid"] = fluid - filled
        shares["cortex"] = shares["cortex"] + filled
    return brain


def _add_texture(phantom: Phantom, rng: Generator) -> None:
    """Fibres and iron make normal tissue uneven, much alike on the two sides."""
    grid = phantom.grid
    t2 = rng.uniform(0.01, 0.06) * random_field(grid, rng.uniform(5, 20), rng)
    t2 += rng.uniform(0, 0.1) * random_field(grid, rng.uniform(4, 12), rng) * phantom.grey
    fibres = rng.uniform(0.01, 0.07) * random_field(grid, rng.uniform(3, 9), rng) * (1 - 0.5 * phantom.grey)
    folded_mm = np.abs(phantom.position_mm[0]), *phantom.position_mm[1:]
    for centre_mm, radii_mm, max_gain in BRIGHT_PLACES.values():
        squares = sum(((at - c) / r) ** 2 for at, c, r in zip(folded_mm, centre_mm, radii_mm, strict=True))
        gain = rng.uniform(0, max_gain) * np.exp(-np.minimum(squares, 20))
        from_t2 = rng.uniform(0.3, 1)
        t2 += from_t2 * gain
        fibres += (1 - from_t2) * gain * phantom.decay / 0.77
    phantom.tissue_signal *= np.exp(t2)
    phantom.tissue_signal[1] *= np.exp(fibres)
