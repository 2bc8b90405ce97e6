"""Placing a scan in standard space: an affine map, the build of the head, and how sure its pose is."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from bidsapp.imaging.head_fit import HeadFitter, Placement
from bidsapp.imaging.heads import ADULT, BRAIN_CENTRE_MM, Build, Head
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.motion import rigid

# Where in standard space a scan's centre may lie, and how the head may be tipped.
START_CENTRES_MM = ((0, -18, -35), (0, -18, -5), (0, -18, 25))
START_PITCHES_DEGREES = (-20, 15)
# Half turns. The atlas is nearly symmetric, so these stand for the mirror images too.
FLIPS = [rigid(np.pi * axis, np.zeros(3), BRAIN_CENTRE_MM) for axis in np.eye(3)]
# The template's size over an older head's, and over a newborn's.
START_SCALE, INFANT_START_SCALE = 1.1, 1.45
# A comatose child may lie with the head turned.
TURNS_DEGREES = (-60, 60)
THIN_SKULLS = (1.5, 2.2)
# A thinner skull must fit this much better than the atlas's own.
THIN_SKULL_MARGIN = 1.05
# A scan that shows more of the face and neck was not stripped.
MAX_STRIPPED_FACE_SHARE = 0.03
# No wrong pose fits the inside of the brain this well, or leads its flipped ones by this much.
SURE_INNER_FIT = 0.4
SURE_LEAD = 0.14
# A wrong pose can fit this well, and lead only because the right one was not found.
WEAK_INNER_FIT = 0.25


def place(scan: Image, mean: Head, contrast: str, may_be_infant: bool = True) -> Placement:
    """Fit the mean atlas head to a scan, from further and further starts while the pose is in doubt."""
    fitter = HeadFitter(scan, mean, contrast, may_be_infant)
    best = _best_build(fitter, ADULT, _starts(fitter.centre_mm))
    if may_be_infant and best.inner_fit <= SURE_INNER_FIT:
        infant = Build(THIN_SKULLS[0], is_myelinated=False)
        best = max(best, _best_build(fitter, infant, _starts(fitter.centre_mm, INFANT_START_SCALE)), key=_score)
    if best.inner_fit > SURE_INNER_FIT:
        return best

    rival = _flipped_fit(fitter, best)
    further = _further_fits(fitter)
    while rival.inner_fit < SURE_INNER_FIT and not _is_settled(best, rival) and (each := next(further, None)):
        if _score(each) > _score(best):
            best = _thinned(fitter, each)
    if rival.inner_fit < best.inner_fit < WEAK_INNER_FIT:
        rival = _further_flipped_fit(fitter, rival)
    return replace(best, lead=best.inner_fit - rival.inner_fit)


def _inner(placement: Placement) -> float:
    return placement.inner_fit


def _score(placement: Placement) -> float:
    return placement.fit + placement.inner_fit


def _is_settled(best: Placement, rival: Placement) -> bool:
    """An older head that fits only fairly may have a better pose yet. An infant's never fits better than that."""
    is_clear = best.inner_fit - rival.inner_fit > SURE_LEAD
    return best.inner_fit > SURE_INNER_FIT or (is_clear and best.build.skull != 1)


def _best_build(fitter: HeadFitter, build: Build, starts: list[Array]) -> Placement:
    best = _thinned(fitter, fitter.fit_outline(build, starts))
    if best.face_share > MAX_STRIPPED_FACE_SHARE:
        return best
    return max(best, fitter.fit_outline(replace(build, skull=None), starts), key=_score)


def _thinned(fitter: HeadFitter, best: Placement) -> Placement:
    """An affine fit locks on the scalp, so an adult's thick skull would make a child's brain a tenth too small."""
    for skull in THIN_SKULLS:
        if skull == best.build.skull:
            continue
        thinner = fitter.fit_detail(replace(best.build, skull=skull), best.to_standard)
        if thinner.fit < best.fit * (THIN_SKULL_MARGIN if best.build.skull == 1 else 1):
            break
        best = thinner
    return best


def _flipped_fit(fitter: HeadFitter, upright: Placement) -> Placement:
    """The best fit with the head back to front, upside down or both."""
    starts = [*_starts(fitter.centre_mm), upright.to_standard]
    return max((fitter.fit_outline(upright.build, [flip @ each for each in starts]) for flip in FLIPS), key=_inner)


def _further_flipped_fit(fitter: HeadFitter, rival: Placement) -> Placement:
    """Follow each flipped start through, as the upright ones were."""
    for start, flip in product(_starts(fitter.centre_mm), FLIPS):
        if rival.inner_fit > SURE_INNER_FIT:
            break
        rival = max(rival, fitter.fit_outline(ADULT, [flip @ start]), key=_inner)
    return rival


def _further_fits(fitter: HeadFitter) -> Iterator[Placement]:
    # A slab's outline can favour the wrong pose, so each start is followed through, and then used without it.
    starts = _starts(fitter.centre_mm)
    yield from (fitter.fit_outline(ADULT, [start]) for start in starts)
    yield from (fitter.fit_detail(ADULT, start) for start in starts)
    for turn in TURNS_DEGREES:
        yield fitter.fit_outline(ADULT, _starts(fitter.centre_mm, turn_degrees=turn))


def _starts(centre_mm: Array, scale: float = START_SCALE, turn_degrees: float = 0) -> list[Array]:
    starts = []
    for target_mm, pitch in product(START_CENTRES_MM, START_PITCHES_DEGREES):
        start = np.eye(4)
        start[:3, :3] = scale * Rotation.from_euler("zx", [turn_degrees, pitch], degrees=True).as_matrix()
        start[:3, 3] = target_mm - start[:3, :3] @ centre_mm
        starts.append(start)
    return starts
