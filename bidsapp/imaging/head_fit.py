"""Affine fits of the mean atlas head to one scan, and how well each matches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from bidsapp.imaging.alignment import WorkingCopy, centre_of_mass_mm, search
from bidsapp.imaging.grids import downsample, field_of_view, resample, smooth
from bidsapp.imaging.heads import BRAIN_LEVEL, HEAD_GRID, T1W_LEVELS, Build, Head, likeness
from bidsapp.imaging.image import Array, Image, correlation
from bidsapp.imaging.syn import local_correlation

# Blur in voxels, and points: for the head's outline, and then for its detail.
OUTLINE_LEVELS = ((1.5, 3000),)
DETAIL_LEVELS = ((1.0, 6000), (0.3, 12000))
DETAIL_SIGMA_MM = 8
MIN_INNER_VOXELS = 1000
# By the time that a brain is this large, its contrast is an adult's.
MAX_UNMYELINATED_ML = 950
# Of the brain's median. Air is darker, and so is the scalp of a scan that suppresses fat.
MIN_TISSUE_SIGNAL = 0.35


@dataclass(frozen=True)
class Placement:
    to_standard: Array
    build: Build
    # The mean local correlation with the mean head, in and around the brain. The skull's edges dominate it.
    fit: float
    # How well the head's fluid and white matter explain the inside of the brain, whatever their brightness.
    inner_fit: float
    # The volume of the face and neck that the scan shows, over that of its brain.
    face_share: float
    # How far `inner_fit` exceeds that of the head back to front or upside down; None if that is beyond doubt.
    lead: float | None = None

    @property
    def to_scan(self) -> Array:
        return np.linalg.inv(self.to_standard)


class HeadFitter:
    """One scan and the mean head, with what all fits of the two share."""

    def __init__(self, scan: Image, mean: Head, contrast: str, may_be_infant: bool) -> None:
        self.scan = scan
        self.contrast = contrast
        self.may_be_infant = may_be_infant
        self.copy = WorkingCopy.of(scan, HEAD_GRID.spacing_mm[0])
        self.centre_mm = centre_of_mass_mm(self.copy)
        is_near_head = ndimage.maximum_filter(self.copy.image.data, 5) > 0.2
        self.detail = WorkingCopy(_detail(self.copy.image), self.copy.covered).within(is_near_head)

        self.head = mean.on(HEAD_GRID)
        self.near_brain = self.head.brain.with_data(smooth(self.head.brain, 12).data > 0.02)
        blurred_brain = smooth(self.head.brain, 7).data
        self.scored = blurred_brain > 0.025
        self.inner = blurred_brain > 0.95
        # The shares of fluid and of white matter in each voxel.
        shares = (np.interp(mean.t1w.data / BRAIN_LEVEL, T1W_LEVELS, each) for each in ((1, 0, 0), (0, 0, 1)))
        self.tissues = [downsample(mean.t1w.with_data(each), HEAD_GRID).data for each in shares]
        self._likenesses: dict[Build, tuple[Image, Image]] = {}

    def fit_outline(self, build: Build, starts: Sequence[Array]) -> Placement:
        """Refine the start at which the whole head fits best. A start is a 4×4 map to standard space."""
        target, _ = self._likeness(build)
        whole = WorkingCopy(target, target.with_data(np.ones(target.shape, bool)))
        return self.fit_detail(build, search(self.copy, whole, starts, ["similarity"], OUTLINE_LEVELS).transform)

    def fit_detail(self, build: Build, start: Array) -> Placement:
        """Mutual information is blind to which tissue is the brighter, so myelination is read after it."""
        _, detail = self._likeness(build)
        found = search(self.detail, WorkingCopy(detail, self.near_brain), [start], ["affine"] * 2, DETAIL_LEVELS)
        to_scan = np.linalg.inv(found.transform)
        moved = resample(self.copy.image, HEAD_GRID, to_scan, extend=True).data
        covered = field_of_view(self.scan, HEAD_GRID, to_scan).data
        inner = self.inner & covered
        if inner.sum() < MIN_INNER_VOXELS:
            return Placement(found.transform, build, 0, 0, face_share=0)

        y = _inner_detail(moved, inner)
        X = np.column_stack([_inner_detail(each, inner) for each in self.tissues])
        fluid, white = np.linalg.lstsq(X, y)[0]
        brain_ml = self.head.brain.data.sum() * HEAD_GRID.voxel_ml * abs(np.linalg.det(to_scan))
        # Beside grey matter, myelin takes white matter away from fluid's intensity, and its lack towards it.
        is_wet = min(fluid, white) > 0 if self.contrast == "T2w" else max(fluid, white) < 0
        is_unmyelinated = is_wet and self.may_be_infant and brain_ml < MAX_UNMYELINATED_ML
        build = replace(build, is_myelinated=not is_unmyelinated)

        local = local_correlation(moved, self._likeness(build)[0].data)
        is_face = covered & ~self.scored & (moved > MIN_TISSUE_SIGNAL * np.median(moved[inner]))
        return Placement(
            found.transform,
            build,
            fit=float(local[covered & self.scored].mean()),
            inner_fit=correlation(y, X @ [fluid, white]),
            face_share=float(is_face.sum() / self.head.brain.data[covered].sum()),
        )

    def _likeness(self, build: Build) -> tuple[Image, Image]:
        """The head with that build, and its detail."""
        if build not in self._likenesses:
            image = likeness(self.head, self.contrast, build)
            self._likenesses[build] = image, _detail(image)
        return self._likenesses[build]


def _detail(image: Image) -> Image:
    """Local contrast around 0.5, which is free of bias and has a sharp optimum."""
    detail = image.data - smooth(image, DETAIL_SIGMA_MM).data
    spread = np.sqrt(smooth(image.with_data(detail**2), DETAIL_SIGMA_MM).data + 0.03**2)
    return image.with_data(np.clip(0.5 + 0.22 * detail / spread, 0, 1))


def _inner_detail(values: Array, within: Array) -> Array:
    """Local contrast at the voxels of a mask on the head's grid, (n,), evened out so that no lesion dominates."""
    weight = smooth(HEAD_GRID.with_data(within), DETAIL_SIGMA_MM).data + 1e-6

    def nearby(each: Array) -> Array:
        return smooth(HEAD_GRID.with_data(each * within), DETAIL_SIGMA_MM).data / weight

    detail = values - nearby(values)
    variance = nearby(detail**2)[within]
    return detail[within] / np.sqrt(variance + np.median(variance) + 1e-12)
