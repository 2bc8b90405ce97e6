"""Labelled heads in standard space, and their likenesses for scans that look different."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidsapp.imaging.grids import box_grid, downsample, isotropic_grid, smooth
from bidsapp.imaging.image import Image
from bidsapp.imaging.masks import depth_mm
from bidsapp.imaging.trilinear import sample

# The space of the ICBM 152 template, with the whole scalp.
STANDARD_GRID = box_grid(np.array([-98.0, -134, -88]), np.array([98.0, 98, 104]), 2)
HEAD_GRID = isotropic_grid(STANDARD_GRID, 3)
# The middle of the brain in that space.
BRAIN_CENTRE_MM = np.array([0.0, -18, 8])
# The brain's median, on a scale that ends at 1.
BRAIN_LEVEL = 0.6
# Intensities over the brain's median of CSF, grey and white matter.
T1W_LEVELS, T2W_LEVELS = (0.3, 0.85, 1.2), (1.7, 1.1, 0.8)
# Before myelin forms, white matter is the wetter tissue, and so lies between the other two.
UNMYELINATED_LEVELS = {"T1w": (0.45, 1.05, 0.9), "T2w": (1.6, 0.95, 1.1)}
MAX_THINNING_MM = 16


@dataclass(frozen=True)
class Build:
    """How a scanned head differs from an atlas head, apart from its size. A child's skull is thinner."""

    # How many times thinner than the atlas's the skull is; None for a scan without one.
    skull: float | None = 1.0
    is_myelinated: bool = True


ADULT = Build()


@dataclass(frozen=True)
class Head:
    """Images on one grid. The masks are boolean as stored, and fractions once resampled."""

    t1w: Image
    brain: Image
    ventricles: Image
    t2w: Image | None = None

    def on(self, grid: Image) -> "Head":
        images = {name: downsample(image, grid, extend=True) for name, image in vars(self).items() if image}
        return Head(**images)


def level(image: Image, brain: Image) -> Image:
    """Scale so that the brain's median is BRAIN_LEVEL; brighter fat and fluid stop at 1."""
    median = np.median(image.data[brain.data > 0.5])
    return image.with_data(np.clip(image.data * np.float32(BRAIN_LEVEL / (median or 1)), 0, 1))


def mean_head(heads: Sequence[Head]) -> Head:
    parts = {name: [getattr(head, name) for head in heads] for name in vars(heads[0])}
    return Head(
        **{
            name: images[0].with_data(np.mean([image.data for image in images], axis=0, dtype=np.float32))
            for name, images in parts.items()
            if all(images)
        }
    )


def likeness(head: Head, contrast: str, build: Build = ADULT) -> Image:
    """The head as it would look in a scan of that contrast, with that build."""
    if not build.is_myelinated:
        image = _repainted(head, UNMYELINATED_LEVELS[contrast])
    elif contrast == "T2w":
        image = head.t2w or _repainted(head, T2W_LEVELS)
    else:
        image = head.t1w
    if build.skull is None:
        return image.with_data(image.data * head.brain.data)
    return image if build.skull == 1 else _with_thin_skull(image, head.brain, build.skull)


def _repainted(head: Head, levels: tuple[float, float, float]) -> Image:
    """From the T1w: the brain with other intensities, and the scalp as it is."""
    painted = BRAIN_LEVEL * np.interp(head.t1w.data / BRAIN_LEVEL, T1W_LEVELS, levels).astype(np.float32)
    inside = np.clip(2 * smooth(head.brain, 1).data - 0.5, 0, 1)
    return head.t1w.with_data(np.minimum(inside * painted + (1 - inside) * head.t1w.data, 1))


def _with_thin_skull(image: Image, brain: Image, factor: float) -> Image:
    """The image with all that lies outside the brain `factor` times as thin, as in a young child."""
    outside = brain.data < 0.5
    height = brain.with_data(depth_mm(brain.with_data(outside)) - depth_mm(brain.with_data(~outside)))
    outwards = np.array(np.gradient(smooth(height, 5).data))
    outwards /= np.linalg.norm(outwards, axis=0) + 1e-6
    shift_mm = np.clip(smooth(height, 2).data * (factor - 1), 0, MAX_THINNING_MM)
    indices = np.indices(image.shape) + outwards * shift_mm / image.spacing_mm[0]
    return image.with_data(sample(image.data, indices))
