"""Acute infarcts planted in a head: real outlines, small deep infarcts, emboli and diffuse injury."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from bidsapp.imaging.grids import resample, smooth
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.lesion_inputs import MIRROR
from training.lesion_network.hosts import nearest_voxels
from training.lesion_network.phantom import Phantom, column, draw_voxel, log_uniform, random_field, soft_step
from training.lesion_network.sources import Sources

# Each stage's chance, and the ranges of its ADC and its T2 signal as ratios to normal.
STAGES = {
    "hyperacute": (0.38, (0.52, 0.8), (0.98, 1.15)),
    "acute": (0.46, (0.42, 0.78), (1.15, 1.9)),
    "subacute": (0.16, (0.72, 1.02), (1.5, 2.3)),
}
# The centre and radius in mm of each place where small infarcts are common.
DEEP_SITES = {
    "pons": ((6, -26, -33), 9),
    "medulla": ((4, -40, -52), 7),
    "midbrain": ((6, -24, -13), 7),
    "thalamus": ((13, -18, 6), 9),
    "internal capsule": ((22, -10, 10), 12),
    "corona radiata": ((25, -12, 27), 14),
    "cerebellum": ((24, -64, -40), 22),
}
BILATERAL_CHANCE = 0.08
# People outline a faint infarct at half its contrast, and a bright one further out: from the point
# where it is this much brighter than normal.
VISIBLE_EXCESS = 0.22
# But they go no further than this share of its full contrast, and are most generous around specks.
MIN_OUTLINED_SHARE = 0.35
MIN_OUTLINED_SHARE_OF_SPECK = 0.13


@dataclass(frozen=True)
class Stage:
    name: str
    adc_ratio: float
    t2_ratio: float

    def brightness(self, decay: float) -> float:
        """The weighted signal as a ratio to normal, in tissue whose b × ADC is `decay`."""
        return self.t2_ratio * float(np.exp(decay * (1 - self.adc_ratio)))


def draw_stage(rng: Generator) -> Stage:
    name = str(rng.choice(list(STAGES), p=[chance for chance, _, _ in STAGES.values()]))
    _, adc_ratios, t2_ratios = STAGES[name]
    return Stage(name, rng.uniform(*adc_ratios), rng.uniform(*t2_ratios))


def draw_outline(phantom: Phantom, sources: Sources, rng: Generator) -> Array:
    """One of SOOP's outlines on either side, a little moved and roughened, as a share of each voxel."""
    # Most outlines are small, and large ones have more to teach.
    packed = max(
        sources.outlines[rng.integers(len(sources.outlines), size=rng.integers(1, 5))], key=np.count_nonzero
    )
    position_mm = phantom.position_mm * column([rng.choice([-1, 1]), 1, 1]) + column(rng.normal(0, 2, 3))
    inside = np.unpackbits(packed).take(nearest_voxels(sources.outline_grid, position_mm))
    blurred = smooth(phantom.grid.with_data(inside), 1.5).data
    roughness = rng.uniform(0, 0.5) * random_field(phantom.grid, rng.uniform(3, 8), rng)
    return soft_step(blurred * np.exp(roughness) - 0.45, 0.5)


def draw_large_region(phantom: Phantom, rng: Generator) -> Array:
    """A rounded part of one hemisphere, of up to 400 mL. SOOP has few infarcts so large and so solid."""
    side = rng.choice([-1, 1])
    centre_mm = rng.normal([42 * side, -18, 18], [12, 26, 14])
    distance_mm = phantom.distance_mm(centre_mm, rng.uniform([0.8, 0.9, 0.8], [1.2, 1.6, 1.2]))
    distance_mm += rng.uniform(0, 5) * random_field(phantom.grid, rng.uniform(10, 25), rng)
    inside = soft_step(rng.uniform(14, 55) - distance_mm, rng.uniform(2, 5))
    return inside * soft_step(side * phantom.position_mm[0] - 2, 2)


def with_mirror_image(phantom: Phantom, shape: Array) -> Array:
    """The shape on both sides, as when one artery feeds both."""
    grid = Image(shape, phantom.to_standard @ phantom.grid.affine)
    return np.maximum(shape, resample(grid, grid, MIRROR).data)


def add_territorial_infarct(phantom: Phantom, shape: Array, stage: Stage, rng: Generator) -> None:
    """Fill an outline: solidly, in patches, or mostly in its grey matter. It may swell and close its sulci."""
    grid = phantom.grid
    if rng.random() < BILATERAL_CHANCE:
        shape = with_mirror_image(phantom, shape)
    if rng.random() < 0.3:
        patches = random_field(grid, rng.uniform(4, 12), rng) + rng.uniform(0, 1.5) * (phantom.grey - 0.5)
        shape = shape * soft_step(patches + rng.uniform(-0.5, 1.2), 0.7)
    if rng.random() < 0.6:
        _close_sulci(phantom, shape * rng.uniform(0.3, 1))
    severity = 1 + rng.uniform(0, 0.35) * random_field(grid, rng.uniform(4, 15), rng)
    severity *= 1 - rng.uniform(-0.15, 0.35) * (1 - phantom.grey)
    _infarct(phantom, shape, np.clip(severity, 0.4, 1.5), stage)
    if rng.random() < 0.12:  # petechial bleeding stays part of the infarct
        is_interior = smooth(grid.with_data(shape), 4).data > 0.8
        blood = soft_step(random_field(grid, 6, rng) - 1, 0.8) * is_interior
        phantom.scale_tissue(blood, rng.uniform(0.3, 0.6), rng.uniform(0.2, 0.6))


def add_deep_infarct(phantom: Phantom, stage: Stage, rng: Generator) -> None:
    """A lacune, or an infarct of the brainstem or cerebellum."""
    centre_mm, reach_mm = list(DEEP_SITES.values())[rng.integers(len(DEEP_SITES))]
    side = rng.choice([-1, 1])
    centre_mm = np.multiply(centre_mm, [side, 1, 1]) + rng.uniform(-0.6, 0.6, 3) * reach_mm
    distance_mm = phantom.distance_mm(centre_mm, rng.uniform(0.65, 1.5, 3))
    distance_mm *= np.exp(0.15 * random_field(phantom.grid, 5, rng))
    shape = soft_step(rng.uniform(2.5, reach_mm) - distance_mm, rng.uniform(2, 3.5))
    if rng.random() < 0.8:  # perforating arteries stop at the midline
        shape *= soft_step(side * phantom.position_mm[0], 2)
    if rng.random() < BILATERAL_CHANCE:
        shape = with_mirror_image(phantom, shape)
    _infarct(phantom, shape, 1.0, stage, (MIN_OUTLINED_SHARE + MIN_OUTLINED_SHARE_OF_SPECK) / 2)


def add_emboli(phantom: Phantom, stage: Stage, rng: Generator) -> None:
    """Up to 60 specks, mostly in the cortex, around one place or all over the brain."""
    grid = phantom.grid
    weights = phantom.tissue**2 * (0.4 + phantom.grey)
    if rng.random() < 0.6:
        centre_mm = phantom.draw_point_mm(weights, rng)
        weights = weights * soft_step(rng.uniform(30, 70) - phantom.distance_mm(centre_mm), 20)
    shape = np.zeros(grid.shape, np.float32)
    severity = np.ones(grid.shape, np.float32)
    for _ in range(round(log_uniform(3, 60, rng))):
        centre = np.array(draw_voxel(weights, rng))
        box = tuple(slice(max(at - 6, 0), at + 7) for at in centre)
        offsets_mm = (np.indices(shape[box].shape).T + [each.start for each in box] - centre).T
        offsets_mm = (offsets_mm + column(rng.uniform(-0.5, 0.5, 3))) * column(grid.spacing_mm)
        stretch = Rotation.random(rng=rng).as_matrix() / rng.uniform(0.65, 1.7, (3, 1))
        distance_mm = np.linalg.norm(np.tensordot(stretch, offsets_mm, 1), axis=0)
        radius_mm = log_uniform(0.9, 4.5, rng)
        speck = soft_step(radius_mm - distance_mm, 2.2 + rng.uniform(0, 1.2) * radius_mm)
        speck *= 1 - rng.uniform(0, 0.6) * phantom.grey[*centre] * (1 - phantom.grey[box])  # it follows its gyrus
        severity[box][speck > shape[box]] = rng.uniform(0.7, 1.7)
        shape[box] = np.maximum(shape[box], speck)
    # A speck shows only once it is bright.
    bright = Stage(stage.name, stage.adc_ratio, max(stage.t2_ratio, 1.3))
    _infarct(phantom, shape, severity, bright, MIN_OUTLINED_SHARE_OF_SPECK)


def add_diffuse_injury(phantom: Phantom, rng: Generator) -> None:
    """Hypoxic injury: of all tissue or of the grey matter, in the whole brain or in much of it."""
    shape = np.ones(phantom.grid.shape, np.float32) if rng.random() < 0.6 else phantom.grey
    if rng.random() < 0.5:
        field = random_field(phantom.grid, 50, rng)
        shape = shape * soft_step(field + field[::-1] + rng.uniform(0, 1.5), 0.4)
    _infarct(phantom, shape, 1.0, Stage("hyperacute", rng.uniform(0.5, 0.74), rng.uniform(1, 1.25)))


def _infarct(
    phantom: Phantom, shape: Array, severity: float | Array, stage: Stage, min_share: float = MIN_OUTLINED_SHARE
) -> None:
    """Change the signal within a shape, and add its outline to the truth."""
    shape = shape * np.clip(1 - phantom.core, 0, 1)
    excess = stage.brightness(phantom.decay) - 1
    phantom.scale_tissue(shape * severity, stage.t2_ratio, 1 + excess)

    # An outline takes in the narrow sulci within it, but not the ventricles or cisterns.
    damaged = shape * phantom.tissue
    enclosed = soft_step(smooth(phantom.grid.with_data(damaged), 2).data - 0.5, 0.2)
    outlined_share = np.clip(VISIBLE_EXCESS / (excess * severity), min_share, 0.5)
    outline = np.maximum(
        smooth(phantom.grid.with_data(damaged), 0.8).data * 0.5 / outlined_share, enclosed * shape
    )
    phantom.core = np.maximum(phantom.core, outline.astype(np.float32))


def _close_sulci(phantom: Phantom, share: Array) -> None:
    nearby = smooth(phantom.grid.with_data(phantom.tissue), 3).data
    closed = share * soft_step(nearby - 0.55, 0.2)
    gained = closed * np.clip(phantom.brain - phantom.tissue, 0, 1)
    for signal in phantom.tissue_signal:
        signal += gained * smooth(phantom.grid.with_data(signal), 3).data / np.maximum(nearby, 0.3)
    phantom.fluid_signal *= 1 - closed
    phantom.tissue = phantom.tissue + gained
