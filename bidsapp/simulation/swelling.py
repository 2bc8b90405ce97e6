"""Children with graded brain swelling, in thick noisy T1w and T2w slices.

Each head is a bent and shrunken copy of one atlas head, so these scans exercise the workflow but say
nothing of how well its masks fit real children.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from bidsapp.datasets.atlas_heads import load_heads
from bidsapp.datasets.atlases import REFERENCE_SET, find_atlas
from bidsapp.datasets.nifti import write_image
from bidsapp.imaging.grids import resample, smooth
from bidsapp.imaging.heads import BRAIN_CENTRE_MM, BRAIN_LEVEL, Build, likeness
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.motion import rigid
from bidsapp.imaging.syn import warp

DEMO_SUBJECTS = 24
HEAD = "colin27"
RATERS = 3
GOLDEN_RATIO = (5**0.5 - 1) / 2
# The atlas's T1w intensity in CSF, grey and white matter, and each scan's over its brain's median.
ATLAS_LEVELS = (0.24, 0.52, 0.74)
TISSUE_LEVELS = {"T1w": (0.35, 0.88, 1.15), "T2w": (2.6, 1.12, 0.85)}
SAMPLES_PER_SLICE = 3


@dataclass(frozen=True)
class Child:
    """The truth, in the scanner's space."""

    contrasts: dict[str, Image]
    brain: Image
    ventricles: Image


@dataclass(frozen=True)
class Protocol:
    pixel_mm: float = 1.5
    slice_mm: float = 6.0
    slice_axis: int = 2
    # The extent across slices; the default misses the vertex, as such scans usually do.
    span_mm: float = 114
    noise: float = 0.06


def write_participant(root: Path, label: str, number: int, random: np.random.Generator) -> dict[str, Any]:
    # Spread evenly, however small the cohort, with nearly half of them severe.
    swelling = ((0.95 - number * GOLDEN_RATIO) % 1) ** 0.6
    child = grow_child(swelling, random)
    for contrast, image in child.contrasts.items():
        write_image(root / f"sub-{label}/anat/sub-{label}_{contrast}.nii.gz", scan(image, Protocol(), random))
    ratings = np.clip(np.rint(2.5 + 6 * swelling + random.normal(0, 0.6, RATERS)), 1, 8)
    scores = {f"bv_score_{rater}": int(rating) for rater, rating in enumerate(ratings, 1)}
    return {"age": round(random.uniform(2, 10), 1), **scores}


def grow_child(swelling: float, random: np.random.Generator) -> Child:
    """`swelling`, from 0 to 1, empties the sulci and the ventricles and blurs grey into white matter."""
    head = load_heads(find_atlas(REFERENCE_SET))[HEAD]
    brain, cavity = smooth(head.brain, 1).data, smooth(head.ventricles, 2).data
    csf = np.clip((ATLAS_LEVELS[1] - head.t1w.data) / (ATLAS_LEVELS[1] - ATLAS_LEVELS[0]), 0, 1)
    white = np.clip((head.t1w.data - ATLAS_LEVELS[1]) / (ATLAS_LEVELS[2] - ATLAS_LEVELS[1]), 0, 1)
    white = 0.5 + (white - 0.5) * (1 - 0.35 * swelling)
    ventricles = np.clip(4 * (cavity - 0.25 - 0.5 * swelling - random.normal(0, 0.04)), 0, 1)
    sulci = np.minimum(1.8 * csf * (1 - 0.92 * swelling) * random.normal(1, 0.06), 1) * (cavity < 0.1)
    fluid = np.maximum(ventricles, sulci)
    scalp = likeness(head, "T1w", Build(skull=random.uniform(1, 1.5))).data / BRAIN_LEVEL
    bend = head.t1w.with_data(np.stack([_smooth_field(head.t1w.shape, 5, random) for _ in range(3)], axis=-1))
    pose = rigid(random.uniform(-0.12, 0.12, 3), random.uniform(-4, 4, 3), np.zeros(3))
    pose = pose @ np.diag([*random.uniform(0.8, 0.86, 3), 1]) @ rigid(np.zeros(3), -BRAIN_CENTRE_MM, np.zeros(3))

    def placed(data: Array) -> Image:
        return Image(warp(head.t1w.with_data(data), bend).data, pose @ head.t1w.affine)

    def painted(in_csf: float, in_grey: float, in_white: float) -> Image:
        inside = fluid * in_csf + (1 - fluid) * (in_grey + white * (in_white - in_grey))
        return placed(brain * inside + (1 - brain) * scalp)

    return Child(
        {name: painted(*levels) for name, levels in TISSUE_LEVELS.items()}, placed(brain), placed(ventricles)
    )


def scan(image: Image, protocol: Protocol, random: np.random.Generator) -> Image:
    """Thick slices with a bias field, Rician noise and an arbitrary gain."""
    ideal = thick_slices(image, protocol)
    signal = ideal.data * np.exp(0.08 * _smooth_field(ideal.shape, 2, random))
    real, imaginary = random.normal(0, protocol.noise, (2, *ideal.shape))
    return ideal.with_data(np.rint(random.uniform(200, 600) * np.hypot(signal + real, imaginary)).astype(np.int16))


def thick_slices(image: Image, protocol: Protocol) -> Image:
    """Slices around the origin, each the mean of a few thin ones."""
    across = np.arange(3) == protocol.slice_axis
    spacing = np.where(across, protocol.slice_mm, protocol.pixel_mm)
    shape = (np.where(across, protocol.span_mm, [186, 222, 186]) // spacing).astype(int)
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -(shape - 1) / 2 * spacing
    grid = Image(np.empty(shape, bool), affine)
    offsets = ((np.arange(SAMPLES_PER_SLICE) + 0.5) / SAMPLES_PER_SLICE - 0.5) * protocol.slice_mm
    thin = [resample(image, grid, rigid(np.zeros(3), offset * across, np.zeros(3))).data for offset in offsets]
    return grid.with_data(np.mean(thin, axis=0))


def _smooth_field(shape: tuple[int, ...], knots: int, random: np.random.Generator) -> Array:
    return ndimage.zoom(random.normal(0, 0.8, (knots,) * 3).astype(np.float32), np.divide(shape, knots), order=1)
