"""Multi-atlas labelling: warp each head onto a placed scan with SyN, and take a majority vote."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bidsapp.imaging.alignment import WorkingCopy
from bidsapp.imaging.grids import box_grid, downsample, field_of_view, resample, smooth
from bidsapp.imaging.head_fit import Placement
from bidsapp.imaging.heads import HEAD_GRID, Build, Head, level, likeness, mean_head
from bidsapp.imaging.image import Image
from bidsapp.imaging.syn import Level, displacement_on, register_syn, warp

BRAIN_GRID = box_grid(np.array([-86.0, -120, -84]), np.array([86.0, 86, 96]), 3)
VENTRICLE_GRID = box_grid(np.array([-48.0, -86, -54]), np.array([48.0, 46, 48]), 2)
# Stiff, and never coarse: where blur hides a thin skull, the scalp would pull the atlas's cortex onto itself.
BRAIN_LEVELS = (Level(1.5, 12, 5, 1.8), Level(1, 7))
# Ventricles vary many times more than the skull does, so they get a softer second registration.
VENTRICLE_LEVELS = (Level(2, 40, 1.5, 0.5), Level(1, 8, 2, 0.6))


@dataclass(frozen=True)
class Vote:
    """Fractions in standard space; a strict majority of heads claim the voxels above one half."""

    brain: Image
    ventricles: Image
    # The mean Dice of the single heads' brains with the vote.
    agreement: float


def vote(
    scan: Image,
    heads: Sequence[Head],
    contrast: str,
    placement: Placement,
    map: Callable[..., Iterable[Any]] = map,
) -> Vote:
    usual_brain = mean_head(heads).brain
    whole, centre = (
        _target(scan, placement, resample(usual_brain, grid)) for grid in (BRAIN_GRID, VENTRICLE_GRID)
    )
    brains, ventricles = zip(
        *map(partial(_warp_head, whole, centre, contrast, placement.build), heads), strict=True
    )
    brain = majority(brains)
    voted, *claimed = (each.data[whole.covered.data] > 0.5 for each in (brain, *brains))
    overlaps = [2 * np.sum(voted & each) / max(voted.sum() + each.sum(), 1) for each in claimed]
    return Vote(brain, majority(ventricles), float(np.mean(overlaps)))


def majority(fractions: Sequence[Image]) -> Image:
    """The highest value that more than half of the images reach."""
    ranked = np.sort([each.data for each in fractions], axis=0)
    return fractions[0].with_data(ranked[(len(fractions) - 1) // 2])


def _target(scan: Image, placement: Placement, brain: Image) -> WorkingCopy:
    covered = field_of_view(scan, brain, placement.to_scan)
    image = downsample(scan, brain, placement.to_scan, extend=True)
    levelled = level(image, brain.with_data(brain.data * covered.data))
    return WorkingCopy(levelled, covered).within(smooth(brain, 7).data > 0.025)


def _warp_head(
    whole: WorkingCopy, centre: WorkingCopy, contrast: str, build: Build, head: Head
) -> tuple[Image, Image]:
    """The head's brain and ventricles on the scan, as fractions in standard space."""
    coarse = likeness(head.on(HEAD_GRID), contrast, build)
    displacement = register_syn(whole.image, resample(coarse, whole.image), whole.covered, BRAIN_LEVELS)
    first = displacement_on(centre.image, displacement)
    fine = likeness(head, contrast, Build(is_myelinated=build.is_myelinated))
    second = register_syn(centre.image, warp(fine, first), centre.covered, VENTRICLE_LEVELS)
    return warp(smooth(head.brain, 1.5), displacement), warp(warp(head.ventricles, first), second)
