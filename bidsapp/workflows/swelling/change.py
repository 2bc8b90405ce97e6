"""Whether a child's brain is more swollen than on the scan before.

Both scans are measured again, where both show the brain and at a resolution that both reach.
"""

from dataclasses import asdict, dataclass

import numpy as np

from bidsapp.datasets.atlas_heads import reference_head
from bidsapp.errors import DataError
from bidsapp.imaging.cerebrum import find_regions
from bidsapp.imaging.fluid import read_fluid
from bidsapp.imaging.grids import resample, resample_mask
from bidsapp.imaging.heads import HEAD_GRID
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.masks import dilate
from bidsapp.imaging.matching import Reading, matched_pictures, register_visits, visit_likeness
from bidsapp.imaging.resolution import COMMON, LEAST_BLUR_VARIANCE_MM2, Resolution, measure_resolution
from bidsapp.imaging.same_head import MIN_LIKENESS
from bidsapp.imaging.sulci import measure_sulci
from bidsapp.imaging.ventricles import ventricular_ml
from bidsapp.workflows.contract import Finding, History, Result, Verdict
from bidsapp.workflows.swelling import BRAIN, CORRECTED, LESIONS, MATCHED, SULCI, VENTRICLES
from bidsapp.workflows.swelling.select import CONTRASTS

# Of the band in which the sulci are measured.
MIN_SHARED_SHARE = 0.4
# A difference in the fluid's brightness is not undone exactly, so it widens the limits.
FLUID_RATIO_EXPONENT = 0.5
# Around either scan's ventricles, for the fluid that blur has moved out of them.
VENTRICLE_MARGIN_MM = 3


@dataclass(frozen=True)
class RepeatLimit:
    """What two scans of an unchanged head may differ by: a share of their mean, but at least `least`."""

    share: float
    least: float


# The first that is clear decides. benchmarks/swelling_protocols.py measures how often they are passed.
REPEAT_LIMITS = {"sulcal_index": RepeatLimit(0.25, 2), "ventricle_ml": RepeatLimit(0.2, 2)}


@dataclass(frozen=True)
class Difference:
    """One biomarker on the matched scans. Each falls as the brain swells."""

    name: str
    earlier: float
    later: float
    # The brighter of the two scans' fluids over the dimmer.
    fluid_ratio: float

    @property
    def limit(self) -> float:
        repeat, mean = REPEAT_LIMITS[self.name], (self.earlier + self.later) / 2
        return max(repeat.share * self.fluid_ratio**FLUID_RATIO_EXPONENT * mean, repeat.least)

    @property
    def change(self) -> str:
        if abs(self.later - self.earlier) <= self.limit:
            return "none"
        return "more_swollen" if self.later < self.earlier else "less_swollen"


@dataclass(frozen=True)
class _Pair:
    """Two aligned scans. Each is measured on its own grid, since interpolation would blur it."""

    before: Reading
    now: Reading
    to_before: Array

    def difference(self, name: str, earlier: float, later: float) -> Difference:
        dimmer, brighter = sorted(each.fluid.pure for each in (self.before, self.now))
        return Difference(name, earlier, later, brighter / dimmer)

    def together(self, earlier: Image, later: Image) -> tuple[Array, Array]:
        """Bring an image of each visit to the later one's grid."""
        grid = self.now.fluid.brain
        return resample(earlier, grid, self.to_before).data, resample(later, grid).data

    def apart(self, mask: Array) -> list[tuple[Reading, Image]]:
        """Give each visit, the earlier first, its own copy of a mask on the later one's grid."""
        later = self.now.fluid.brain.with_data(mask)
        earlier = resample(later, self.before.fluid.brain, np.linalg.inv(self.to_before))
        return [(self.before, earlier), (self.now, later)]


class NotComparableError(DataError):
    def __init__(self, reason: str, level: Verdict = "pass") -> None:
        super().__init__(reason)
        self.level = level


def change(later: Result, history: History) -> Result:
    earlier = history.earlier
    metrics = {"change": "not_comparable", "change_since": earlier.identity["session_id"] if earlier else None}
    try:
        if history.unordered:
            raise NotComparableError(f"the order of the scans is unknown: {history.unordered}")
        if earlier is None:
            raise NotComparableError("no earlier scan passed its checks")
        differences, images, likeness = _compare(earlier, later)
        if [each.change for each in differences] == ["less_swollen", "more_swollen"]:
            raise NotComparableError("its sulci have opened while its ventricles have narrowed", "warn")
    except NotComparableError as error:
        finding = Finding(error.level, f"not compared with an earlier scan, since {error}")
        return Result(later.stem, later.session, metrics, findings=[finding])
    metrics["change"] = next((each.change for each in differences if each.change != "none"), "none")
    details = {
        "differences": list(map(asdict, differences)),
        "minutes_since": history.minutes,
        "likeness": likeness,
    }
    # A fault of the earlier scan would otherwise be nowhere in sight of the change that it causes.
    notes = [
        Finding("pass", f"in session {earlier.session}, which it is compared with, {each.text}")
        for each in earlier.findings
        if each.level == "warn"
    ]
    return Result(later.stem, later.session, metrics, images, notes, details)


def _compare(earlier: Result, later: Result) -> tuple[list[Difference], dict[str, Image], float]:
    """Returns the differences, the two matched scans by their stored names, and how alike the heads are."""
    shared = [name for name in CONTRASTS if all(CORRECTED[name] in each.images for each in (earlier, later))]
    if not shared:
        raise NotComparableError(f"session {earlier.session} has no scan of the same contrast")
    contrast = shared[0]
    before, now = _read_alike(earlier, later, contrast)
    to_before = register_visits(now, before)
    likeness = visit_likeness(now, before, to_before)
    if likeness is None:
        raise NotComparableError(f"it and session {earlier.session} show too little of the same brain")
    if likeness < MIN_LIKENESS:
        doubt = "is one of them mirrored?" if likeness < -MIN_LIKENESS else "are they of one child?"
        text = f"its folds do not match those of session {earlier.session} (correlation {likeness:.2f}); {doubt}"
        raise NotComparableError(text, "warn")

    pair = _Pair(before, now, to_before)
    differences = [_ventricles(pair, earlier.images[VENTRICLES], later.images[VENTRICLES])]
    if contrast == "T2w":
        differences.insert(0, _sulci(pair, earlier.images[SULCI], later.images[SULCI]))
    pictures = matched_pictures(now, before, to_before)
    names = (MATCHED[which].format(contrast) for which in ("later", "earlier"))
    return differences, dict(zip(names, pictures, strict=True)), likeness


def _read_alike(earlier: Result, later: Result, contrast: str) -> list[Reading]:
    """Read two scans at the common resolution, or at the worse one's if that is coarser."""
    results = (earlier, later)
    scans = [measure_resolution(each.images[CORRECTED[contrast]], each.images[BRAIN]) for each in results]
    resolution = Resolution(
        max(COMMON.within_mm2, *(each.resolution.within_mm2 + LEAST_BLUR_VARIANCE_MM2 for each in scans)),
        max(COMMON.across_mm2, *(each.resolution.across_mm2 for each in scans)),
    )
    eyes = [each.details["eyes"] for each in results]
    # Eyes that only one scan shows would give the two different references.
    if contrast != "T2w" or None in eyes:
        eyes = [None, None]
    readings = []
    for result, scan, own_eyes in zip(results, scans, eyes, strict=True):
        fluid = read_fluid(scan, contrast, own_eyes, result.images.get(LESIONS), resolution)
        readings.append(Reading(scan, fluid, np.array(result.details["to_standard"])))
    return readings


def _sulci(pair: _Pair, earlier_map: Image, later_map: Image) -> Difference:
    """In the part of the band that both scans were measured in."""
    first, second = pair.together(*(each.with_data(each.data > 0) for each in (earlier_map, later_map)))
    band = (first > 0.5) & (second > 0.5)
    if band.sum() < MIN_SHARED_SHARE * np.count_nonzero(second > 0.5):
        raise NotComparableError("the two show too little of the same sulci")
    reference = reference_head().on(HEAD_GRID)
    white_matter = find_regions(reference.brain, reference.ventricles, reference.t1w).white_matter
    indices = []
    for reading, own_band in pair.apart(band):
        brain = reading.fluid.brain
        white = resample_mask(white_matter, brain, reading.to_standard).data & brain.data
        indices.append(measure_sulci(reading.fluid, own_band.data > 0.5, white).index_percent() or 0.0)
    return pair.difference("sulcal_index", *indices)


def _ventricles(pair: _Pair, earlier_mask: Image, later_mask: Image) -> Difference:
    """Around the ventricles of either scan, as far as both show the brain."""
    either = pair.now.fluid.brain.with_data(np.maximum(*pair.together(earlier_mask, later_mask)) > 0.25)
    is_seen = np.minimum(*pair.together(pair.before.fluid.brain, pair.now.fluid.brain)) > 0.5
    reach = dilate(either, VENTRICLE_MARGIN_MM).data & is_seen
    return pair.difference("ventricle_ml", *(ventricular_ml(each.fluid, own) for each, own in pair.apart(reach)))
