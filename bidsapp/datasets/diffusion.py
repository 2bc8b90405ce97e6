"""A session's diffusion scans, raw or ready, under the names that public datasets give them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bidsapp.datasets.files import read_bytes
from bidsapp.datasets.index import Origin, Participant, Scan
from bidsapp.datasets.nifti import read_header, read_image, read_series
from bidsapp.errors import DataError, MissingInputError
from bidsapp.imaging.diffusion import MIN_B_SPAN, Diffusion, can_give_adc, fit_diffusion
from bidsapp.imaging.grids import resample
from bidsapp.imaging.image import Image

ORIGINS: tuple[Origin, ...] = ("given", "raw", "found")
# What a file is, by its suffix or by the rec-, desc- or acq- label of a `_dwi` file.
KINDS = {"adc": "adc", "md": "adc", "trace": "trace", "tracew": "trace"}
OTHER_MAPS = {"fa", "colfa", "eadc", "expadc", "exp", "tensor"}
# A map that was moved to one of these no longer fits the session's other diffusion files.
ANATOMICAL_SPACES = {"t1w", "t2w", "flair"}
MAX_B = 50_000
# A scan's typical ADC, CSF and air included. Units that are rarely used need a value nearer to the brain's.
COMMON_UNITS_MM2_S, PLAUSIBLE_ADC_MM2_S = (1.0, 1e-3, 1e-6, 1e6), (0.1e-3, 4e-3)
RARE_UNITS_MM2_S, BRAIN_ADC_MM2_S = (1e-2, 1e-4, 1e-5, 1e-7), (0.5e-3, 2e-3)


def has_diffusion(participant: Participant) -> bool:
    return bool(diffusion_sessions(participant))


def diffusion_sessions(participant: Participant) -> list[str | None]:
    """By names alone, so it never raises."""
    return [session for session in participant.sessions if _named(participant, session)]


def has_weighting(participant: Participant, session: str | None) -> bool:
    """Whether a session has more than b = 0 series, such as those for distortion."""
    return any(kind != "dwi" or _may_be_trace(scan) for kind, scan in _named(participant, session))


def find_diffusion(participant: Participant, session: str | None) -> dict[str, Scan]:
    """Scans by role: `dwi` (a raw series), `adc` and `trace`. The first has the grid; empty if there is none.

    An ADC from --derivatives comes before one computed from raw DWI, and that before any other ready map.
    """
    named = _named(participant, session)
    adc, trace = (next((scan for kind, scan in named if kind == wanted), None) for wanted in ("adc", "trace"))
    unusable = []
    for scan in (scan for kind, scan in named if kind == "dwi"):
        if count_volumes(scan) > 1 and scan.companions("_dwi.bval") and can_give_adc(read_b_values(scan)):
            return {"dwi": scan} | ({"adc": adc} if adc and adc.origin == "given" else {})
        unusable.append(scan)
    trace = trace or next(filter(_may_be_trace, unusable), None)
    if unusable and not adc and (not trace or count_volumes(trace) > 1):
        b_values = sorted(set(read_b_values(unusable[0])))
        raise DataError(f"{unusable[0].path}: an ADC needs b-values {MIN_B_SPAN} s/mm² apart, not {b_values}")
    return {role: scan for role, scan in (("trace", trace), ("adc", adc)) if scan}


def diffusion_facts(scans: Mapping[str, Scan]) -> dict[str, list[float]]:
    """What `read_diffusion` takes from files other than the images."""
    return {"b_values": read_b_values(scans["dwi"])} if "dwi" in scans else {}


def read_diffusion(
    scans: Mapping[str, Scan], mend: Callable[[Image], Image] = lambda image: image
) -> tuple[Diffusion, list[str]]:
    """The images of `find_diffusion`'s scans on the grid of the first, and notes on what was converted.

    `mend` is applied to each image as it is read, for headers that need it.
    """
    diffusion, notes = Diffusion(), list[str]()
    if "dwi" in scans:
        diffusion = fit_diffusion(mend(_with_signal(read_series, scans["dwi"].path)), read_b_values(scans["dwi"]))
    elif "trace" in scans:
        diffusion = _split_trace(mend(_with_signal(read_series, scans["trace"].path)))
    if "adc" in scans:
        adc, notes = read_adc(scans["adc"].path)
        adc = mend(adc)
        if diffusion.trace and not adc.shares_grid(diffusion.trace):
            adc = resample(adc, diffusion.trace)
            if not adc.data.any():
                raise DataError(f"{scans['adc'].path}: does not overlap the diffusion-weighted image")
        diffusion = replace(diffusion, adc=adc)
    return diffusion, notes


def read_adc(path: Path) -> tuple[Image, list[str]]:
    """In mm²/s, whatever power of ten the file is in, and a note if that was another."""
    adc = _with_signal(read_image, path)
    positive = adc.data[adc.data > 0]
    # Interpolation leaves tiny values around a stripped brain.
    typical = float(np.median(positive[positive > np.percentile(positive, 95) / 20]))
    for units, (low, high) in ((COMMON_UNITS_MM2_S, PLAUSIBLE_ADC_MM2_S), (RARE_UNITS_MM2_S, BRAIN_ADC_MM2_S)):
        for unit in units:
            if low <= typical * unit <= high:
                notes = [] if unit == 1 else [f"the ADC map was read in units of {unit:g} mm²/s"]
                return adc.with_data(adc.data * np.float32(unit)), notes
    raise DataError(f"{path}: its typical value, {typical:.3g}, is not a brain's ADC in any unit")


def read_b_values(scan: Scan) -> list[float]:
    """From the nearest `.bval`, one for each volume, in s/mm²."""
    paths = scan.companions("_dwi.bval")
    if not paths:
        raise MissingInputError(f"{scan.path}: no .bval file, and no ADC map beside it")
    b_values = _parse_b_values(paths[-1])
    if len(b_values) != count_volumes(scan):
        raise DataError(
            f"{paths[-1]}: {len(b_values)} b-values for the {count_volumes(scan)} volumes of {scan.path.name}"
        )
    return b_values


def count_volumes(scan: Scan) -> int:
    return math.prod(read_header(scan.path).get_data_shape()[3:])


def _parse_b_values(path: Path) -> list[float]:
    try:
        b_values = [float(word) for word in read_bytes(path).decode("utf-8-sig").replace(",", " ").split()]
    except ValueError as error:
        raise DataError(f"{path}: not a list of b-values ({error})") from error
    if not all(0 <= b <= MAX_B for b in b_values):
        raise DataError(f"{path}: b-values must be from 0 to {MAX_B:,} s/mm²")
    return b_values


def _named(participant: Participant, session: str | None) -> Sequence[tuple[str, Scan]]:
    """Each diffusion file with its kind, best first. A derived `_dwi` counts only without a raw one (ISLES'24)."""
    named = []
    for scan in participant.find(session, "dwi", *KINDS, origins=ORIGINS):
        labels = [scan.suffix, *(scan.entities.get(key, "") for key in ("reconstruction", "desc", "acquisition"))]
        words = [label.lower() for label in labels]
        if not OTHER_MAPS & set(words) and scan.entities.get("space", "").lower() not in ANATOMICAL_SPACES:
            named.append((next((KINDS[word] for word in words if word in KINDS), "dwi"), scan))
    has_raw = any(scan.origin == "raw" for _, scan in named)
    return [(kind, scan) for kind, scan in named if kind != "dwi" or scan.origin == "raw" or not has_raw]


def _may_be_trace(scan: Scan) -> bool:
    """Unless its own `.bval` says that it is unweighted. One at the root may be a dummy."""
    own = [path for path in scan.companions("_dwi.bval") if path.parent == scan.path.parent]
    return not own or max(_parse_b_values(own[-1]), default=0) >= MIN_B_SPAN


def _split_trace(series: Image) -> Diffusion:
    """Some scanners put the unweighted image in the same file; it is much the brighter."""
    means = series.data.mean(axis=(0, 1, 2))
    is_weighted = means < 1.25 * means.min()
    b0 = None if is_weighted.all() else series.with_data(series.data[..., means.argmax()])
    return Diffusion(trace=series.with_data(series.data[..., is_weighted].mean(axis=-1)), b0=b0)


def _with_signal(read: Callable[[Path], Image], path: Path) -> Image:
    image = read(path)
    if image.data.max() <= max(image.data.min(), 0):
        raise DataError(f"{path}: the image is blank")
    return image
