"""Quality control. The limits lie between what good scans and spoiled ones gave; see docs/swelling.md."""

from collections.abc import Iterator, Mapping

import numpy as np

from bidsapp.datasets.atlases import AtlasInfo
from bidsapp.imaging.grids import resample
from bidsapp.imaging.heads import Head
from bidsapp.imaging.image import Array, Image, volume_ml
from bidsapp.imaging.quality import detail_correlation, fluid_contrast, skull_share
from bidsapp.imaging.sulci import COMMON_NOISE, Regions, covered_share
from bidsapp.workflows.contract import Finding
from bidsapp.workflows.swelling.anatomy import Anatomy

MIN_EXTENT_MM = 55
BRAIN_RANGE_ML = (250, 2300)
# Pairs are the limits at which to warn and to fail.
AFFINE_FIT = (0.42, 0.36)
WARPED_FIT = (0.52, 0.42)
PAIR_CORRELATION = (0.3, 0.15)
BRAIN_COVERAGE = (0.7, 0.5)
PART_COVERAGE = (0.85, 0.6)
SKULL_SHARE = (0.2, 0.33)
MASK_EXCESS = (0.15, 0.3)
FLUID_CONTRAST = (1.55, 1.35)
SULCAL_NOISE = (1.15 * COMMON_NOISE, 1.6 * COMMON_NOISE)
# A scan whose detail correlates this much with the atlas's T1w is T1-weighted, and T2-weighted if as much against.
CONTRAST_CORRELATION = 0.12
# A smaller brain is a young infant's, whose white matter is nearly as bright as fluid.
MYELINATED_BRAIN_ML = 700
ADULT_YEARS, INFANT_YEARS = 18, 2


def thin_slab(contrast: str, scan: Image) -> str | None:
    extent_mm = float(np.multiply(scan.shape, scan.spacing_mm).min())
    if extent_mm < MIN_EXTENT_MM:
        return f"too little coverage: the {contrast} spans {extent_mm:.0f} mm, and {MIN_EXTENT_MM} mm is the least"
    return None


def check_anatomy(scans: Mapping[str, Image], anatomy: Anatomy, regions: Regions, atlas: Head) -> list[Finding]:
    """Each group of checks means something only if the one before passed."""
    copies = {contrast: anatomy.in_standard_space(contrast, scan) for contrast, scan in scans.items()}
    findings: list[Finding] = []
    for group in (_contrasts(copies, atlas), _registration(copies, anatomy), _coverage(scans, anatomy, regions)):
        findings += group
        if any(finding.level == "fail" for finding in findings):
            break
    return findings


def check_mask(scan: Image, brain: Image, voted: Image, contrast: str) -> Iterator[Finding]:
    size_ml, excess = volume_ml(brain), volume_ml(brain) / volume_ml(voted) - 1
    if not BRAIN_RANGE_ML[0] < size_ml < BRAIN_RANGE_ML[1]:
        yield Finding("fail", f"a brain of {size_ml:.0f} mL is not plausible; check the header's voxel size")
        return
    share = skull_share(scan, brain, contrast)
    yield from _graded(
        share, SKULL_SHARE, f"the brain mask leaks into the skull: {share:.0%} of its rim is not brain"
    )
    yield from _graded(
        abs(excess), MASK_EXCESS, f"the given brain mask's volume is {excess:+.0%} from the atlases'"
    )


def check_fluid_is_bright(t2w: Image, brain: Image) -> Iterator[Finding]:
    """Fluid that does not show would read as the severest swelling, in which a trace of it still does."""
    ratio = fluid_contrast(t2w, brain)
    text = f"the T2w's fluid is only {ratio:.2f} times as bright as its brain; is it a proton-density scan?"
    for finding in _graded(ratio, FLUID_CONTRAST, text):
        yield finding if volume_ml(brain) > MYELINATED_BRAIN_ML else Finding("warn", text)


def check_sulcal_noise(noise: float) -> Iterator[Finding]:
    yield from _graded(
        noise, SULCAL_NOISE, f"the T2w is so noisy ({noise:.3f}) that effaced sulci could read as open"
    )


def check_age(age_years: float | None, atlas: AtlasInfo) -> Iterator[Finding]:
    if age_years is None or age_years >= ADULT_YEARS:
        return
    if atlas.age_years is None:
        yield Finding("pass", f"age {age_years:.3g} years; the atlas does not state the ages of its heads")
        return
    youngest, oldest = atlas.age_years
    if not youngest / 1.5 <= age_years <= oldest * 1.5:
        yield Finding(
            "warn" if age_years < INFANT_YEARS else "pass",
            f"age {age_years:.3g} years is far from the atlas's {youngest:g} to {oldest:g}: "
            "look at the masks, or use a child's atlas (brainrisk-atlas fetch)",
        )


def _contrasts(copies: Mapping[str, tuple[Image, Array]], atlas: Head) -> Iterator[Finding]:
    for contrast, (copy, deep) in copies.items():
        correlation = detail_correlation(copy, resample(atlas.t1w, copy), deep)
        if (correlation if contrast == "T2w" else -correlation) > CONTRAST_CORRELATION:
            looks = "T1" if contrast == "T2w" else "T2"
            yield Finding("fail", f"the {contrast} looks {looks}-weighted; are the scans swapped or misnamed?")


def _registration(copies: Mapping[str, tuple[Image, Array]], anatomy: Anatomy) -> Iterator[Finding]:
    # SyN can bend an atlas halfway onto an upside-down head, so the fit before it counts too.
    fits = {"affine": (anatomy.placement.fit, AFFINE_FIT), "warped": (anatomy.vote.fit, WARPED_FIT)}
    for stage, (fit, limits) in fits.items():
        yield from _graded(
            fit, limits, f"poor registration: the {stage} atlases correlate {fit:.2f} with the scan"
        )
    if len(copies) == 2:
        (first, in_first), (second, in_second) = copies.values()
        agreement = -detail_correlation(first, second, in_first & in_second)
        text = f"poor registration of the T1w to the T2w (correlation {agreement:.2f}); are they of one head?"
        yield from _graded(agreement, PAIR_CORRELATION, text)


def _coverage(scans: Mapping[str, Image], anatomy: Anatomy, regions: Regions) -> Iterator[Finding]:
    for contrast, scan in scans.items():
        parts = {"brain": (anatomy.vote.brain, BRAIN_COVERAGE)}
        if contrast == next(iter(scans)):
            parts["ventricles"] = (anatomy.vote.ventricles, PART_COVERAGE)
        if contrast == "T2w":
            parts["sulci that are measured"] = (regions.band, PART_COVERAGE)
        for name, (mask, limits) in parts.items():
            share = covered_share(mask, scan, anatomy.to_standard[contrast])
            yield from _graded(
                share, limits, f"too little coverage: the {contrast} holds {share:.0%} of the {name}"
            )


def _graded(value: float, limits: tuple[float, float], text: str) -> Iterator[Finding]:
    warn, fail = limits
    badness = (value - warn) / (fail - warn)
    if not badness <= 0:  # NaN fails
        yield Finding("warn" if badness < 1 else "fail", text)
