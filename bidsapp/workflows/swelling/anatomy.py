"""Sections 3.1.3 and 3.2.1 of the paper: find the brain and the ventricles with the atlases."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import ndimage

from bidsapp.imaging.alignment import align
from bidsapp.imaging.fusion import Vote, vote
from bidsapp.imaging.grids import (
    bounding_box,
    crop,
    downsample,
    field_of_view,
    resample,
    resample_mask,
    smooth,
    uncrop,
)
from bidsapp.imaging.head_fit import Placement
from bidsapp.imaging.heads import Head, mean_head
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.masks import largest_component
from bidsapp.imaging.placement import place

ALIGNMENT_SPACING_MM = 2.5
# A vote falls short of thin horns, so fluid counts as ventricular while the blurred vote is above this.
REACH_SIGMA_MM, REACH_LEVEL = 2, 0.07
# Of the brain's median. No tissue or fluid is this dark over a cube of that many voxels of standard space.
NO_SIGNAL, BLANK_VOXELS = {"T1w": 0.12, "T2w": 0.25}, 3


@dataclass(frozen=True)
class View:
    """What one scan shows, on the vote's grid in standard space."""

    scan: Image
    to_standard: Array
    # Over the brain's median.
    copy: Image
    level: float
    covered: Array
    # In view, but without signal: air, padding, or what a stripping or a failed coil has left black.
    blank: Array

    @classmethod
    def of(cls, scan: Image, contrast: str, to_standard: Array, brain: Image) -> "View":
        to_scan = np.linalg.inv(to_standard)
        copy = downsample(scan, brain, to_scan, extend=True).data
        covered = field_of_view(scan, brain, to_scan).data
        values = copy[covered & (brain.data > 0.5)]
        # The median of the part that has signal.
        level = float(np.median(values[values > values.mean() / 3])) if values.any() else 1.0
        is_dark = ndimage.minimum_filter(copy < NO_SIGNAL[contrast] * level, BLANK_VOXELS)
        # Ventricles can be as dark on a T1w, but they are enclosed.
        is_dark = ndimage.binary_propagation(is_dark & (brain.data < 0.5), mask=is_dark)
        blank = ndimage.maximum_filter(is_dark, BLANK_VOXELS) & covered
        return cls(scan, to_standard, brain.with_data(copy / level), level, covered, blank)

    @property
    def seen(self) -> Image:
        return self.copy.with_data(self.covered & ~self.blank)

    def share_seen(self, region: Image) -> float:
        """How much of a mask in standard space the scan has signal from."""
        return float((region.data * resample_mask(self.seen, region).data).sum() / max(region.data.sum(), 1))


@dataclass(frozen=True)
class Anatomy:
    placement: Placement
    vote: Vote
    # By contrast.
    views: Mapping[str, View]

    def brain(self, contrast: str) -> Image:
        """On that scan's grid, without what has no signal there."""
        view = self.views[contrast]
        brain = resample_mask(self._solid_brain, view.scan, view.to_standard)
        is_near_blank = ndimage.maximum_filter(view.blank, 3) & (self._solid_brain.data > 0)
        doubtful = resample_mask(view.copy.with_data(is_near_blank), view.scan, view.to_standard).data
        is_dark = view.scan.data < NO_SIGNAL[contrast] * view.level
        blank = resample_mask(view.copy.with_data(view.blank & is_near_blank), view.scan, view.to_standard).data
        return brain.with_data(brain.data & ~blank & ~(doubtful & is_dark))

    def ventricles(self, contrast: str) -> Image:
        """The blurred vote on that scan's grid; 0 beyond the reach of ventricular fluid."""
        view, blurred = self.views[contrast], smooth(self.vote.ventricles, REACH_SIGMA_MM)
        reach = resample_mask(blurred.with_data(blurred.data * 0.5 / REACH_LEVEL), view.scan, view.to_standard)
        if not reach.data.any():
            return reach
        box = bounding_box(reach)
        near = resample(blurred, crop(reach, box), view.to_standard)
        return uncrop(near.with_data(near.data * reach.data[box]), box, reach)

    def between(self, first: str, second: str) -> Array:
        """The map from one scan's points to the other's."""
        return np.linalg.solve(self.views[second].to_standard, self.views[first].to_standard)

    @cached_property
    def _solid_brain(self) -> Image:
        brain = self.vote.brain
        main = largest_component(brain.with_data(brain.data > 0.1))
        return brain.with_data(brain.data * main.data)


def find_anatomy(
    scans: Mapping[str, Image],
    heads: Sequence[Head],
    map: Callable[..., Iterable[Any]] = map,
    may_be_infant: bool = True,
) -> Anatomy:
    """The atlases go to the T1w if there is one, and from there rigidly to the T2w."""
    guide = "T1w" if "T1w" in scans else "T2w"
    others = [contrast for contrast in scans if contrast != guide]
    steps = [
        partial(place, scans[guide], mean_head(heads), guide, may_be_infant),
        *(partial(align, scans[contrast], scans[guide], ALIGNMENT_SPACING_MM) for contrast in others),
    ]
    placement, *fits = map(operator.call, steps)
    to_standard = {guide: placement.to_standard}
    to_standard |= {name: placement.to_standard @ fit.transform for name, fit in zip(others, fits, strict=True)}
    voted = vote(scans[guide], heads, guide, placement, map)
    views = {name: View.of(scan, name, to_standard[name], voted.brain) for name, scan in scans.items()}
    return Anatomy(placement, voted, views)
