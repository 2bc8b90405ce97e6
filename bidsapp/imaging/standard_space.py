"""Affine registration of a diffusion scan to the symmetric ICBM 152 template.

Both are first reduced to where there is tissue and where there is fluid. An infarct is tissue like any other
in that picture, so it cannot pull the fit, however large or bright it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg
from scipy.spatial.transform import Rotation

from bidsapp.errors import DataError
from bidsapp.imaging.alignment import Fit, Kind, WorkingCopy, centre_of_mass_mm, search
from bidsapp.imaging.background import local_mean
from bidsapp.imaging.grids import bounding_box, downsample, resample
from bidsapp.imaging.heads import BRAIN_LEVEL, HEAD_GRID, Head
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.midline import Midline, find_midline
from bidsapp.imaging.motion import rigid

# The values of pure fluid and of pure tissue, as ratios to the brain's median.
T1W_FLUID_AND_TISSUE = (0.35, 0.8)
TRACE_FLUID_AND_TISSUE = (0.3, 0.85)
ADC_TISSUE_AND_FLUID = (1.2, 2.4)
SHADING_SIGMA_MM = 20
# Fluid is painted brighter than the background, so that the brain's outline counts too.
FLUID_LEVEL = 0.3

START_PITCHES_DEGREES = (-15, 15)
START_TURNS_DEGREES = (-30, 0, 30)
SIDE_TURNS_DEGREES = (-90, 90)
# Where in the template the centre of a whole brain lies, and that of a slab higher up.
START_CENTRES_MM = ((0, -20, 8), (0, -20, 30))
# The template is larger than most adults' brains, and 1.7 times a newborn's.
START_SCALE_RANGE = (1.0, 1.7)
# Blur in voxels of the working copies, and how many points are compared.
COARSE_LEVEL = (2.0, 1200)
MIDDLE_LEVEL = (1.0, 3000)
FINE_LEVEL = (0.5, 10000)
# A thinner slab does not show how far the brain is stretched across it.
MIN_SPAN_FOR_AFFINE_MM = 80

# A brain's outline fits the template almost as well in these poses: on either side, back to front, upside down.
# Each is a turn, a roll and a pitch.
RIVAL_POSES_DEGREES = ((90, 0, 0), (-90, 0, 0), (180, 0, 0), (180, 0, 25), (180, 0, -25), (0, 180, 0))
# Such a pose overrules the header only if it fits clearly better, and about as well as real brains do.
# Their right pose has 0.68 nats of mutual information or more, which is at least 1.25 times any other's.
RIVAL_MARGIN = 1.15
GOOD_FIT_NATS = 0.62
# People lie turned as far as on their side, but a header that puts them further round is wrong.
MAX_TURN_DEGREES = 125
MAX_TILT_DEGREES = 60
# Real brains reach 0.92 or more.
MIN_OVERLAP = 0.8


@dataclass(frozen=True)
class StandardFit:
    # The 4×4 map from the scan's world coordinates to the template's.
    to_standard: Array
    # The Dice overlap of the two brains, within the scan's field of view.
    overlap: float


def tissue_fraction(trace: Image | None, adc: Image | None, brain: Image) -> Image:
    """Estimate each voxel's share of tissue, from 0 in fluid to 1. The ADC is used if there is one."""
    if adc is not None:
        ratio = adc.data / np.median(adc.data[brain.data])
        fraction = 1 - _ramp(ratio, *ADC_TISSUE_AND_FLUID)
    else:
        assert trace is not None
        # The level may fall with the coil's sensitivity, but must not rise around an infarct.
        median = np.median(trace.data[brain.data])
        level = np.minimum(local_mean(trace, brain.data, SHADING_SIGMA_MM).data, median)
        fraction = _ramp(trace.data / level, *TRACE_FLUID_AND_TISSUE)
    return brain.with_data(fraction * brain.data)


def register_to_template(tissue: Image, brain: Image, template: Head) -> StandardFit:
    """Fit a scan's `tissue_fraction` and brain mask to the template, starting from several poses."""
    template_tissue = template.t1w.with_data(_ramp(template.t1w.data / BRAIN_LEVEL, *T1W_FLUID_AND_TISSUE))
    target = downsample(_paint(template_tissue, template.brain), HEAD_GRID, extend=True)
    picture = _paint(tissue, brain)
    fixed = WorkingCopy.of(picture, HEAD_GRID.spacing_mm[0])
    moving = WorkingCopy(target, target.with_data(np.ones(target.shape, bool)))
    kind: Kind = "affine" if _least_extent_mm(brain) >= MIN_SPAN_FOR_AFFINE_MM else "similarity"

    def fit_from(starts: list[Array]) -> Fit:
        return search(fixed, moving, starts, ["rigid", kind], [COARSE_LEVEL, MIDDLE_LEVEL])

    def refined(fit: Fit) -> Fit:
        return search(fixed, moving, [fit.transform], [kind], [FINE_LEVEL])

    scale = np.clip(
        np.sqrt(_largest_section_mm2(template.brain) / _largest_section_mm2(brain)), *START_SCALE_RANGE
    )
    centre_mm = centre_of_mass_mm(fixed)
    upright = fit_from(_starts(centre_mm, scale, START_CENTRES_MM, START_TURNS_DEGREES))
    best = refined(upright)
    rival_starts = [_turned(upright.transform, pose) for pose in RIVAL_POSES_DEGREES]
    if best.mutual_information < GOOD_FIT_NATS:  # so poor a fit is no guide to other poses
        rival_starts += _starts(centre_mm, scale, START_CENTRES_MM[:1], SIDE_TURNS_DEGREES)
    rival = fit_from(rival_starts)
    if rival.mutual_information > upright.mutual_information:
        rival = refined(rival)
        if rival.mutual_information > max(RIVAL_MARGIN * best.mutual_information, GOOD_FIT_NATS):
            best = rival
    to_standard = _symmetrized(best.transform, picture, brain)

    placed = resample(target, fixed.image, to_standard)
    first, second = ((each.data > FLUID_LEVEL) & fixed.covered.data for each in (fixed.image, placed))
    return StandardFit(to_standard, float(2 * np.sum(first & second) / (first.sum() + second.sum())))


def check_fit(fit: StandardFit) -> None:
    """Raise unless the scan is shaped like a brain, and lies as its header says."""
    if fit.overlap < MIN_OVERLAP:
        raise DataError(
            f"its brain does not fit the template (overlap {fit.overlap:.2f}); check it, or give a brain mask"
        )
    rotation, _ = linalg.polar(fit.to_standard[:3, :3])
    turn, tilt = np.degrees(np.arccos(np.clip(np.diag(rotation)[1:], -1, 1)))
    if tilt > MAX_TILT_DEGREES or turn > MAX_TURN_DEGREES:
        pose = "upside down or on end" if tilt > MAX_TILT_DEGREES else "back to front"
        raise DataError(f"its header puts the brain {pose}, so left and right are unknown; check the orientation")


def template_midline(to_standard: Array) -> Midline:
    """The template's plane of symmetry, in the scan's world coordinates."""
    x, y, z, constant = (to_standard[0] / np.linalg.norm(to_standard[0, :3])).tolist()
    return Midline((x, y, z), -constant)


def _ramp(values: Array, low: float, high: float) -> Array:
    return np.clip((values - low) / (high - low), 0, 1).astype(np.float32)


def _paint(tissue: Image, brain: Image) -> Image:
    return brain.with_data(brain.data * (FLUID_LEVEL + (1 - FLUID_LEVEL) * tissue.data))


def _least_extent_mm(brain: Image) -> float:
    return min((box.stop - box.start) * mm for box, mm in zip(bounding_box(brain), brain.spacing_mm, strict=True))


def _largest_section_mm2(brain: Image) -> float:
    """The area of the largest section across any of the grid's axes."""
    counts = [brain.data.sum(axis=others).max() for others in ((1, 2), (0, 2), (0, 1))]
    return float(np.max(counts / brain.spacing_mm) * brain.voxel_ml * 1000)


def _starts(
    centre_mm: Array, scale: float, targets_mm: Sequence[Sequence[int]], turns: Sequence[int]
) -> list[Array]:
    starts = []
    for target_mm, turn, pitch in product(targets_mm, turns, START_PITCHES_DEGREES):
        start = np.eye(4)
        start[:3, :3] = scale * Rotation.from_euler("zx", [turn, pitch], degrees=True).as_matrix()
        start[:3, 3] = target_mm - start[:3, :3] @ centre_mm
        starts.append(start)
    return starts


def _turned(to_standard: Array, degrees: tuple[int, int, int]) -> Array:
    """The same fit, with the head then turned about the centre of the template's brain."""
    turn = Rotation.from_euler("zyx", degrees, degrees=True).as_rotvec()
    return rigid(turn, np.zeros(3), np.array(START_CENTRES_MM[0])) @ to_standard


def _symmetrized(to_standard: Array, picture: Image, brain: Image) -> Array:
    """Move the fit's midline onto the nearest plane of symmetry. A brain is more like itself than the template."""
    upright = np.eye(4)
    upright[:3, :3], _ = linalg.polar(to_standard[:3, :3])
    affine = upright @ brain.affine
    midline = find_midline(Image(picture.data, affine), Image(brain.data, affine), start_angles=[0.0])
    midline = midline.moved(np.linalg.inv(upright))
    signed_distance = np.array([*midline.normal, -midline.offset_mm])
    # A point and its mirror image get the same y and z: those of the point between them.
    symmetric = to_standard @ (np.eye(4) + midline.reflection) / 2
    symmetric[0] = np.linalg.norm(to_standard[0, :3]) * signed_distance
    return symmetric
