"""Normal, mismatch and core tissue, by thresholds that ISODATA's clusters place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bidsapp.fate.side import OPPOSITE
from bidsapp.fate.voxels import voxel_table
from bidsapp.imaging.grids import bounding_box, crop, uncrop
from bidsapp.imaging.image import Array, Image, volume_ml
from bidsapp.imaging.in_plane import (
    MAD_PER_SIGMA,
    blur_within,
    grow,
    majority_3x3,
    median_3x3,
    noise_level,
    shrink,
)
from bidsapp.imaging.isodata import isodata
from bidsapp.imaging.masks import fill_holes, parts_with
from bidsapp.imaging.midline import Midline
from bidsapp.imaging.rodent_brain import width_mm
from bidsapp.workflows.rodent import CORE, MISMATCH, NORMAL, VIABLE


@dataclass(frozen=True)
class Criteria:
    """How one map is read. Each value is a share of the healthy hemisphere's median."""

    # The type of the tissue under the threshold. A cluster whose centre is under `abnormal` is of that type.
    label: int
    abnormal: float
    # Where the boundary to the other clusters can be. The lowest cluster is abnormal up to its upper end.
    boundary: tuple[float, float]
    # White matter and weak signal are low on both sides. So a voxel must be this far under its mirror image,
    # unless it lies in a thick patch under the viability threshold of Shen et al. 2004.
    asymmetric: float
    viable: float
    # The map is smoothed until its noise is this small, and one tissue's spread is taken to be in this range.
    noise: float
    spread: tuple[float, float]


CRITERIA = {
    "adc": Criteria(
        CORE, 0.8, (0.72, 0.87), 0.9, viable=VIABLE["adc"] / 0.74e-3, noise=0.025, spread=(0.04, 0.06)
    ),
    "cbf": Criteria(MISMATCH, 0.5, (0.5, 0.55), 0.7, viable=VIABLE["cbf"] / 136, noise=0.07, spread=(0.1, 0.16)),
}
# (ADC, CBF) of normal, mismatch, core and reperfused core tissue. A start for each lets a small lesion be found.
STARTS = np.array([[1, 1], [0.95, 0.25], [0.56, 0.05], [0.56, 1]])
# Times the normal ADC.
CSF_ADC = 1.4
SIGMA_PIXELS = (0.5, 3.0)
# A lesion is this thick within a slice, as a share of the brain's width, at this share of the brain's voxels.
MIN_THICKNESS, MIN_SURE_SHARE = 0.07, 0.0003


@dataclass(frozen=True)
class TissueTypes:
    labels: Image
    # The healthy hemisphere's medians, by map.
    healthy: dict[str, float]
    clusters: int


def classify_tissue(maps: Mapping[str, Image], brain: Image, midline: Midline, occluded: str) -> TissueTypes:
    """`maps` holds `adc` and perhaps `cbf`. CSF and voxels without an ADC get no label.

    `occluded` is the side that the animal's time points show. After reperfusion it may have the higher flow.
    """
    box = bounding_box(brain, margin_mm=1)
    maps = {name: crop(each, box) for name, each in maps.items()}
    tissue = _without_csf(maps["adc"], crop(brain, box), midline)
    sides = [OPPOSITE[occluded]] if occluded in OPPOSITE else list(OPPOSITE)
    control = _healthiest(maps, tissue, [midline.hemisphere(tissue, side) for side in sides])
    types = _classify(maps, tissue, control, midline)
    return replace(types, labels=uncrop(types.labels, box, brain))


def _classify(maps: Mapping[str, Image], tissue: Image, control: Image, midline: Midline) -> TissueTypes:
    healthy = {name: float(np.median(each.data[control.data])) for name, each in maps.items()}
    relative = {name: _denoise(each, healthy[name], tissue, CRITERIA[name]) for name, each in maps.items()}
    spreads = np.array([_spread(each.data[control.data], CRITERIA[name]) for name, each in relative.items()])
    starts = np.unique(STARTS[:, : len(maps)], axis=0)
    clustered = _suspects_and_controls(relative, tissue, midline)
    clusters = isodata(voxel_table(relative.values(), clustered) / spreads, starts / spreads)
    labels, sizes = tissue.data * np.uint8(NORMAL), np.bincount(clusters.labels)
    for (name, image), centres in zip(relative.items(), (clusters.centres * spreads).T, strict=True):
        criteria = CRITERIA[name]
        abnormal = _abnormal_tissue(image, _boundary(centres, sizes, criteria), tissue, midline, criteria)
        labels[abnormal & (labels == NORMAL)] = criteria.label
    labels = majority_3x3(tissue.with_data(labels)).data
    labels[fill_holes(tissue.with_data(labels == CORE)).data & (labels == NORMAL)] = CORE
    return TissueTypes(tissue.with_data(labels), healthy, len(sizes))


def _without_csf(adc: Image, brain: Image, midline: Midline) -> Image:
    normal = max(np.median(adc.data[midline.hemisphere(brain, side).data]) for side in OPPOSITE)
    # A thin ventricle is lost in the median, and noise alone is not this high.
    fast = (median_3x3(adc).data > CSF_ADC * normal) | (adc.data > CSF_ADC * normal + 3 * noise_level(adc, brain))
    return brain.with_data(brain.data & ~fast & (adc.data > 0))


def _healthiest(maps: Mapping[str, Image], tissue: Image, halves: Sequence[Image]) -> Image:
    medians = [np.median(each.data[tissue.data]) for each in maps.values()]

    def health(half: Image) -> float:
        return float((np.percentile(voxel_table(maps.values(), half), 25, axis=0) / medians).sum())

    return max(halves, key=health)


def _denoise(image: Image, healthy: float, tissue: Image, criteria: Criteria) -> Image:
    relative = image.with_data(image.data / np.float32(healthy))
    # A Gaussian of width σ divides white noise by 2σ√π.
    sigma = noise_level(relative, tissue) / criteria.noise / (2 * np.sqrt(np.pi))
    return blur_within(relative, tissue, float(np.clip(sigma, *SIGMA_PIXELS)))


def _spread(values: Array, criteria: Criteria) -> float:
    return float(np.clip(np.median(np.abs(values - np.median(values))) / MAD_PER_SIGMA, *criteria.spread))


def _suspects_and_controls(relative: Mapping[str, Image], tissue: Image, midline: Midline) -> Image:
    """All that could be abnormal, and its mirror image; or the whole brain if nothing is.

    Among all voxels, the tail of the normal tissue would outnumber a small or faint lesion and swallow it.
    """
    suspects = np.zeros(tissue.shape, bool)
    for name, image in relative.items():
        suspects |= _abnormal_tissue(image, CRITERIA[name].boundary[1], tissue, midline, CRITERIA[name])
    controls = tissue.data & (midline.mirror(tissue.with_data(suspects)).data > 0.5)
    return tissue.with_data(suspects | controls) if suspects.any() else tissue


def _boundary(centres: Array, sizes: Array, criteria: Criteria) -> float:
    """Halfway between the abnormal clusters and the next one along a map.

    A cluster that straddles it is divided there. Naming it whole would make volumes jump between time points,
    since thick slices and graded flow leave no gap between tissues.
    """
    is_abnormal = (centres < criteria.abnormal) | ((centres == centres.min()) & (centres < criteria.boundary[1]))
    if not is_abnormal.any():
        return criteria.boundary[1]  # the lesion, if any, is so faint that it merged with normal tissue
    level = np.average(centres[is_abnormal], weights=sizes[is_abnormal])
    return float(np.clip((level + centres[~is_abnormal].min(initial=1)) / 2, *criteria.boundary))


def _abnormal_tissue(
    relative: Image, boundary: float, tissue: Image, midline: Midline, criteria: Criteria
) -> Array:
    """The parts under the boundary that are somewhere thick, clearly abnormal and clear of the brain's surface.

    Noise makes specks, white matter thin sheets, and the skull base a rim of lost signal.
    """
    mirrored = midline.mirror(relative.with_data(np.where(tissue.data, np.minimum(relative.data, 1), 1))).data
    reach_mm = MIN_THICKNESS * width_mm(tissue) / 2
    not_viable = tissue.with_data(tissue.data & (relative.data < criteria.viable))
    stands_out = (relative.data < criteria.asymmetric * mirrored) | grow(
        shrink(not_viable, reach_mm), reach_mm
    ).data
    low = tissue.with_data(tissue.data & stands_out & (relative.data < boundary))
    interior = shrink(fill_holes(tissue), 2 * reach_mm)
    sure = shrink(low.with_data(low.data & (relative.data < criteria.abnormal)), reach_mm)
    return parts_with(low, sure.data & interior.data, MIN_SURE_SHARE * volume_ml(tissue)).data
