"""Ventricular CSF: the scan's own fluid, where the atlases have their ventricles."""

import numpy as np

from bidsapp.imaging.fluid import Fluid, fluid_ml, to_excess
from bidsapp.imaging.grids import bounding_box, crop, resample, smooth, uncrop
from bidsapp.imaging.image import Image

# On the way from cortex (0) to pure fluid (1). Each is centred under one half, since thin horns never reach 1,
# and a T1w's further, since its walls of white matter lie well under 0.
WALL_RAMPS = {"T2w": (0.15, 0.58), "T1w": (0.07, 0.45)}
DENOISING_MM = {"T2w": 0.5, "T1w": 0.8}
# What the atlases' full vote counts for, beside a voxel's whole way to pure fluid.
VOTE_WEIGHT = 0.2


def ventricular_ml(fluid: Fluid, reach: Image) -> float:
    """Sum the fluid within a mask, which may lie on another grid. Blur moves fluid about, and keeps the sum."""
    share = fluid.share(WALL_RAMPS[fluid.contrast])
    return fluid_ml(share.with_data(share.data * resample(reach, share).data), fluid.brain.data)


def outline_ventricles(scan: Image, fluid: Fluid, vote: Image, volume_ml: float) -> Image:
    """Mark as many of the most fluid-like voxels as make up that volume, on the scan's own grid.

    `vote`, on that grid, runs from 1 where the ventricles surely are to 0 where they cannot be.
    """
    count = min(round(volume_ml / scan.voxel_ml), int(np.count_nonzero(vote.data)))
    if not count:
        return vote.with_data(np.zeros(vote.shape, bool))
    box = bounding_box(vote, 4 * DENOISING_MM[fluid.contrast])
    denoised = smooth(crop(scan, box), DENOISING_MM[fluid.contrast])
    way = to_excess(denoised.data, fluid.level, fluid.contrast) / fluid.pure
    scores = np.where(vote.data[box] > 0, way + VOTE_WEIGHT * vote.data[box], -np.inf)
    is_chosen = np.zeros(denoised.shape, bool)
    is_chosen.flat[np.argpartition(-scores, count - 1, axis=None)[:count]] = True
    return uncrop(denoised.with_data(is_chosen), box, scan)
