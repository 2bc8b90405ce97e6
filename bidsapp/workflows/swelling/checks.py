"""Quality control. The limits lie between what usable scans and broken ones gave; see docs/swelling.md."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg
from scipy.spatial.transform import Rotation

from bidsapp.imaging.cerebrum import Regions
from bidsapp.imaging.fluid import eye_excess
from bidsapp.imaging.grids import resample, smooth
from bidsapp.imaging.heads import Build, Head, likeness
from bidsapp.imaging.image import Array, Image, volume_ml
from bidsapp.imaging.quality import detail_correlation, edge_share, fluid_contrast, skull_share
from bidsapp.imaging.resolution import Resolution
from bidsapp.imaging.same_head import MIN_LIKENESS, likeness_in_standard_space
from bidsapp.imaging.sulci import COMMON_NOISE
from bidsapp.workflows.contract import Finding
from bidsapp.workflows.swelling.anatomy import Anatomy

MIN_EXTENT_MM = 55
BRAIN_RANGE_ML = (250, 2300)
# Pairs are the limits at which to warn and to fail.
ATLAS_AGREEMENT = (0.965, 0.95)
EDGE_SHARE = (0.35, 0.2)
BRAIN_COVERAGE = (0.7, 0.5)
PART_COVERAGE = (0.75, 0.55)
SKULL_SHARE = (0.2, 0.33)
MASK_EXCESS = (0.15, 0.3)
FLUID_CONTRAST = (1.55, 1.35)
SULCAL_NOISE = (2.2 * COMMON_NOISE, 4 * COMMON_NOISE)
# How far the inside of the brain must fit better than with the head flipped.
MIN_LEAD = 0.11
# Under this the skull is nowhere near the atlas's, whatever fits inside.
MIN_FIT = 0.15
# No head lies further than this from where its header says.
MAX_TURN_DEGREES = 80
# Beyond these, a scan cannot be read at the common resolution.
MAX_FWHM_MM, MAX_SLICE_MM = 4.8, 9
# A scan whose detail correlates this much against the atlas's of its contrast has the other one.
CONTRAST_CORRELATION = 0.12
# The detail of two people's scans never correlates this well.
SURE_PAIR_CORRELATION = 0.65
# Eyes that outshine the brain by less than this are not those of a T2w.
MIN_EYE_EXCESS = 0.35


def thin_slab(contrast: str, scan: Image) -> str | None:
    extent_mm = float(np.multiply(scan.shape, scan.spacing_mm).min())
    if extent_mm < MIN_EXTENT_MM:
        return f"too little coverage: the {contrast} spans {extent_mm:.0f} mm, and {MIN_EXTENT_MM} mm is the least"
    return None


def check_anatomy(anatomy: Anatomy, regions: Regions, atlas: Head) -> list[Finding]:
    """Each group of checks means something only if the one before passed."""
    findings: list[Finding] = []
    placed = (_pose(anatomy), _contrasts(anatomy, atlas), _shape(anatomy))
    for group in (*placed, _coverage(anatomy, regions), _pair(anatomy)):
        findings += group
        if any(finding.level == "fail" for finding in findings):
            break
    return findings


def check_vote(anatomy: Anatomy) -> Iterator[Finding]:
    """Stiff registrations agree even on a flipped head, so these two catch only gross failures."""
    agreement = anatomy.vote.agreement
    text = f"poor registration: the atlas heads disagree on the brain (Dice {agreement:.2f})"
    yield from graded(agreement, ATLAS_AGREEMENT, text)
    for contrast, view in anatomy.views.items():
        share = edge_share(view.copy, anatomy.vote.brain, view.covered)
        text = f"poor registration: the {contrast} has an edge along {share:.0%} of the brain's outline"
        yield from graded(share, EDGE_SHARE, text)


def check_mask(scan: Image, brain: Image, voted: Image, contrast: str) -> Iterator[Finding]:
    size_ml, excess = volume_ml(brain), volume_ml(brain) / volume_ml(voted) - 1
    if not BRAIN_RANGE_ML[0] < size_ml < BRAIN_RANGE_ML[1]:
        yield Finding("fail", f"a brain of {size_ml:.0f} mL is not plausible; check the header's voxel size")
        return
    share = skull_share(scan, brain, contrast)
    yield from graded(
        share, SKULL_SHARE, f"the brain mask leaks into the skull: {share:.0%} of its rim is not brain"
    )
    yield from graded(
        abs(excess), MASK_EXCESS, f"the given brain mask's volume is {excess:+.0%} from the atlases'"
    )


def check_fluid_is_bright(t2w: Image, brain: Image, to_standard: Array, build: Build) -> Iterator[Finding]:
    """A proton-density scan would read as the severest swelling. The eyes tell the two apart."""
    if not build.is_myelinated:
        cause = "the white matter is unmyelinated and nearly as bright as fluid"
        yield Finding("warn", f"{cause}, so the sulcal index and CSF volumes are not an older child's")
        return
    ratio = fluid_contrast(t2w, brain)
    text = f"the T2w's fluid is only {ratio:.2f} times as bright as its brain"
    for finding in graded(ratio, FLUID_CONTRAST, f"{text}; is it a proton-density scan?"):
        eyes = eye_excess(t2w, brain, to_standard)
        if eyes is None:
            yield Finding("warn", f"{text}: either hardly any fluid is left, or it is a proton-density scan")
        elif eyes < MIN_EYE_EXCESS:
            yield finding


def check_sulcal_noise(noise: float) -> Iterator[Finding]:
    yield from graded(noise, SULCAL_NOISE, "the T2w is so noisy that effaced sulci could read as open")


def check_resolution(contrast: str, resolution: Resolution) -> Iterator[Finding]:
    effect = "so fluid reads low, as it does in swelling"
    if resolution.fwhm_mm > MAX_FWHM_MM:
        yield Finding("warn", f"the {contrast} is blurred over {resolution.fwhm_mm:.1f} mm, {effect}")
    if resolution.thickness_mm > MAX_SLICE_MM:
        yield Finding("warn", f"the {contrast}'s slices are {resolution.thickness_mm:.0f} mm thick, {effect}")


def graded(value: float, limits: tuple[float, float], text: str) -> Iterator[Finding]:
    """Yield a finding if a value is past the first limit. It fails from the second on."""
    warn, fail = limits
    badness = (value - warn) / (fail - warn)
    if not badness <= 0:  # NaN fails
        yield Finding("warn" if badness < 1 else "fail", text)


def _pose(anatomy: Anatomy) -> Iterator[Finding]:
    lead = anatomy.placement.lead
    turn, _ = linalg.polar(anatomy.placement.to_standard[:3, :3])
    degrees = np.degrees(Rotation.from_matrix(turn).magnitude())
    if lead is not None and lead < -MIN_LEAD:
        text = "the atlases fit the head better back to front or upside down; check the header's orientation"
    elif lead is not None and lead < MIN_LEAD:
        text = "the atlases fit the head no better than its flipped copies; check the scan and its header"
    elif degrees > MAX_TURN_DEGREES:
        text = f"the atlases fit only with the head turned by {degrees:.0f}°; check the header's orientation"
    else:
        return
    yield Finding("fail", f"poor registration: {text}")


def _contrasts(anatomy: Anatomy, atlas: Head) -> Iterator[Finding]:
    build = Build(is_myelinated=anatomy.placement.build.is_myelinated)
    for contrast, view in anatomy.views.items():
        expected = resample(likeness(atlas, contrast, build), view.copy)
        if detail_correlation(view.copy, expected, _deep(anatomy, contrast)) < -CONTRAST_CORRELATION:
            looks = "T1" if contrast == "T2w" else "T2"
            yield Finding("fail", f"the {contrast} looks {looks}-weighted; are the scans swapped or misnamed?")


def _shape(anatomy: Anatomy) -> Iterator[Finding]:
    if anatomy.placement.fit < MIN_FIT:
        text = "the head does not have the atlases' shape; check the order of its slices, and its voxel size"
        yield Finding("fail", f"poor registration: {text}")


def _coverage(anatomy: Anatomy, regions: Regions) -> Iterator[Finding]:
    for contrast, view in anatomy.views.items():
        parts = {"brain": (anatomy.vote.brain, BRAIN_COVERAGE)}
        if contrast == next(iter(anatomy.views)):
            parts["ventricles"] = (anatomy.vote.ventricles, PART_COVERAGE)
        if contrast == "T2w":
            parts["sulci that are measured"] = (regions.band, PART_COVERAGE)
        for name, (mask, limits) in parts.items():
            share = view.share_seen(mask)
            text = f"too little coverage: the {contrast} has signal from {share:.0%} of the {name}"
            yield from graded(share, limits, text)


def _pair(anatomy: Anatomy) -> Iterator[Finding]:
    if len(anatomy.views) < 2:
        return
    t1w, t2w = (anatomy.views[contrast].copy for contrast in ("T1w", "T2w"))
    both = _deep(anatomy, "T1w") & _deep(anatomy, "T2w")
    if -detail_correlation(t1w, t2w, both) > SURE_PAIR_CORRELATION:
        return
    if (shared := likeness_in_standard_space(t1w, t2w, both) or 0.0) < MIN_LIKENESS:
        text = f"poor registration of the T1w to the T2w (their folds correlate {shared:.2f})"
        yield Finding("fail", f"{text}; are they of one head?")


def _deep(anatomy: Anatomy, contrast: str) -> Array:
    """Where that scan shows the brain, away from its edge."""
    return (smooth(anatomy.vote.brain, 5).data > 0.95) & anatomy.views[contrast].seen.data
