"""A session's diffusion scans, raw or ready, under the names that public datasets give them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp.datasets.adc_maps import check_adc_against_trace, check_adc_sidecar, find_adc_unit
from bidsapp.datasets.files import read_text
from bidsapp.datasets.index import Origin, Participant, Scan
from bidsapp.datasets.nifti import read_grid, read_header, read_image, read_series
from bidsapp.datasets.sidecars import Sidecar
from bidsapp.errors import BrainriskError, DataError, MissingInputError, naming
from bidsapp.imaging.diffusion import (
    MIN_B_SPAN,
    Diffusion,
    can_give_adc,
    fit_diffusion,
    highest_fitted_b,
    is_clinical,
)
from bidsapp.imaging.grids import resample
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.odd_volumes import find_odd_volumes

ORIGINS: tuple[Origin, ...] = ("given", "raw", "found")
# What a file is, by its suffix or by the rec-, desc- or acq- label of a `_dwi` file.
KINDS = {"adc": "adc", "md": "adc", "trace": "trace", "tracew": "trace"}
OTHER_MAPS = {"fa", "colfa", "eadc", "expadc", "exp", "tensor"}
# A map that was moved to one of these no longer fits the session's other diffusion files.
ANATOMICAL_SPACES = {"t1w", "t2w", "flair"}
MAX_B = 50_000
ACQUISITION_KEYS = {"EchoTime", "RepetitionTime", "PhaseEncodingDirection"}

# Applied to each image as it is read, for headers that need mending.
Mend = Callable[[Image], Image]
# Applied to a raw series and its b-values before the fit, for motion and spoiled slices.
Correct = Callable[[Image, Array], Image]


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
    A series that was saved as several files goes on under `dwi_2`, `dwi_3`...
    """
    named = _named(participant, session)
    adc, trace = (next((scan for kind, scan in named if kind == wanted), None) for wanted in ("adc", "trace"))
    series = [scan for kind, scan in named if kind == "dwi"]
    for scan in sorted(series, key=lambda scan: not _is_preferred(scan, participant)):
        if count_volumes(scan) > 1 and _b_value_files(scan) and can_give_adc(read_b_values(scan)):
            return {"dwi": scan} | ({"adc": adc} if adc and adc.origin == "given" else {})
    if not adc and (parts := _find_parts([scan for _, scan in named])):
        return {"dwi" if number == 1 else f"dwi_{number}": scan for number, scan in enumerate(parts, 1)}
    trace = trace or next(filter(_may_be_trace, series), None)
    if series and not adc and (not trace or count_volumes(trace) > 1):
        b_values = sorted(set(read_b_values(series[0])))
        raise DataError(f"{series[0].path}: an ADC needs b-values {MIN_B_SPAN} s/mm² apart, not {b_values}")
    return {role: scan for role, scan in (("trace", trace), ("adc", adc)) if scan}


def diffusion_facts(scans: Mapping[str, Scan]) -> dict[str, Any]:
    """What `read_diffusion` takes from files other than the images. Raises if a sidecar belies its file's name."""
    facts: dict[str, Any] = {}
    if "dwi" in scans:
        facts["b_values"] = [b for scan in _parts(scans) for b in read_b_values(scan)]
    elif "trace" in scans and (b := _trace_b(scans["trace"])):
        facts["b_values"] = [b]
    if "adc" in scans:
        sidecar = Sidecar(scans["adc"])
        check_adc_sidecar(sidecar)
        facts["adc_factor"] = sidecar.map_factor()
    return facts


def read_diffusion(
    scans: Mapping[str, Scan], mend: Mend = lambda image: image, correct: Correct = lambda series, _: series
) -> tuple[Diffusion, list[str]]:
    """The images of `find_diffusion`'s scans on the grid of the first, and notes on what was converted."""
    diffusion, notes = Diffusion(), list[str]()
    if "dwi" in scans:
        diffusion, notes = _fit_series(_parts(scans), mend, correct)
    elif "trace" in scans:
        b = _trace_b(scans["trace"])
        diffusion = _split_trace(mend(_read_with_signal(scans["trace"].path)))
        diffusion = replace(diffusion, trace_b=b, adc_b=b)
    if "adc" in scans:
        adc, adc_notes = read_adc(scans["adc"])
        with naming(scans["adc"].path):
            diffusion = replace(diffusion, adc=_match_trace(mend(adc), diffusion.trace))
        notes += adc_notes
    return diffusion, notes


def read_adc(scan: Scan) -> tuple[Image, list[str]]:
    """In mm²/s, whatever scale the file is on, and notes on what was converted."""
    adc, sidecar = read_image(scan.path), Sidecar(scan)
    _check_signal(adc, scan.path)
    adc = adc.with_data(adc.data * np.float32(sidecar.map_factor()))
    with naming(scan.path):
        unit = find_adc_unit(adc)
    notes = [] if unit == 1 else [f"the ADC map was read in units of {unit:g} mm²/s"]
    return adc.with_data(adc.data * np.float32(unit)), sidecar.notes + notes


def read_b_values(scan: Scan) -> list[float]:
    """From the nearest `.bval`, one for each volume, in s/mm²."""
    paths = _b_value_files(scan)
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


def _b_value_files(scan: Scan) -> list[Path]:
    return scan.companions(f"_{scan.suffix}.bval")


def _own_b_values(scan: Scan) -> list[float]:
    """From a readable `.bval` in its own folder, or else none. One further up may be a dummy, as in SOOP."""
    paths = [path for path in _b_value_files(scan) if path.parent == scan.path.parent]
    try:
        return _parse_b_values(paths[-1]) if paths else []
    except BrainriskError:
        return []


def _has_own_b_values(scan: Scan) -> bool:
    """One for each volume."""
    b_values = _own_b_values(scan)
    return bool(b_values) and len(b_values) == count_volumes(scan)


def _parse_b_values(path: Path) -> list[float]:
    try:
        b_values = [float(word) for word in read_text(path).replace(",", " ").split()]
    except ValueError as error:
        raise DataError(f"{path}: not a list of b-values ({error})") from error
    if not all(0 <= b <= MAX_B for b in b_values):
        raise DataError(f"{path}: b-values must be from 0 to {MAX_B:,} s/mm²")
    return b_values


def _named(participant: Participant, session: str | None) -> Sequence[tuple[str, Scan]]:
    """Each diffusion file with its kind, best first. A derived `_dwi` counts only without a raw one (ISLES'24)."""
    named = []
    for scan in participant.find(session, "dwi", *KINDS, origins=ORIGINS):
        if scan.space not in ANATOMICAL_SPACES and (kind := _kind(scan)):
            named.append((kind, scan))
    has_raw = any(scan.origin == "raw" for _, scan in named)
    return [(kind, scan) for kind, scan in named if kind != "dwi" or scan.origin == "raw" or not has_raw]


def _kind(scan: Scan) -> str | None:
    """`dwi`, `trace` or `adc`; None for any other map. Labels are the user's choice, so b-values overrule them."""
    labels = [scan.suffix, *(scan.entities.get(key, "") for key in ("reconstruction", "desc", "acquisition"))]
    words = [label.lower() for label in labels]
    if not (OTHER_MAPS | KINDS.keys()).intersection(words) or _is_series(scan):
        return "dwi"
    return None if OTHER_MAPS.intersection(words) else next(KINDS[word] for word in words if word in KINDS)


def _is_series(scan: Scan) -> bool:
    """Whether its nearest `.bval` can give an ADC, and has a value for each volume."""
    paths = _b_value_files(scan)
    try:
        b_values = _parse_b_values(paths[-1]) if paths else []
        return can_give_adc(b_values) and len(b_values) == count_volumes(scan)
    except BrainriskError:
        return False


def _is_preferred(scan: Scan, participant: Participant) -> bool:
    """A series at an unusual b-value yields to others, unless a mask was drawn on it."""
    b_values = _own_b_values(scan)
    masks = [each for each in participant.scans if each.is_users_mask and each.session == scan.session]
    is_unusual = can_give_adc(b_values) and not is_clinical(highest_fitted_b(b_values))
    return not is_unusual or any(map(scan.is_source_of, masks))


def _may_be_trace(scan: Scan) -> bool:
    """Unless its own `.bval` says that it is unweighted."""
    return max(_own_b_values(scan), default=MIN_B_SPAN) >= MIN_B_SPAN


def _trace_b(scan: Scan) -> float | None:
    return max(_own_b_values(scan)) if _has_own_b_values(scan) and _may_be_trace(scan) else None


def _find_parts(scans: Sequence[Scan]) -> list[Scan]:
    """Files of one acquisition that give an ADC only together, such as one for each b-value; else none."""
    listed = list(filter(_has_own_b_values, scans))
    for weighted in filter(_may_be_trace, listed):
        parts = [weighted, *(scan for scan in listed if scan != weighted and _is_same_acquisition(scan, weighted))]
        if can_give_adc([b for scan in parts for b in _own_b_values(scan)]):
            return parts
    return []


def _is_same_acquisition(scan: Scan, other: Scan) -> bool:
    """Another echo time would change the signal as weighting does, and another direction the distortion."""
    own, others = scan.metadata(), other.metadata()
    return (
        scan.entities.get("direction") == other.entities.get("direction")
        and all(own[key] == others[key] for key in own.keys() & others.keys() & ACQUISITION_KEYS)
        and read_grid(scan.path).shares_grid(read_grid(other.path))
    )


def _parts(scans: Mapping[str, Scan]) -> list[Scan]:
    return [scan for role, scan in scans.items() if role.startswith("dwi")]


def _fit_series(parts: Sequence[Scan], mend: Mend, correct: Correct) -> tuple[Diffusion, list[str]]:
    """Without the volumes that are not what their b-values say, each of which gets a note."""
    series = mend(_read_with_signal(*(scan.path for scan in parts)))
    b_values = np.concatenate([read_b_values(scan) for scan in parts])
    odd = find_odd_volumes(series, b_values)
    faults = [f"volume {index + 1} (b = {b_values[index]:g}) is {odd[index]}" for index in sorted(odd)]
    if odd:
        series, b_values = series.with_data(np.delete(series.data, list(odd), 3)), np.delete(b_values, list(odd))
    if not can_give_adc(b_values):
        raise DataError(f"{parts[0].path}: the images do not fit the .bval: {faults[0]}, and the rest give no ADC")
    notes = [f"the DWI's {fault}, and was left out" for fault in faults]
    with naming(parts[0].path):
        return fit_diffusion(correct(series, b_values), b_values), notes


def _match_trace(adc: Image, trace: Image | None) -> Image:
    """A ready map on the trace's grid, if it fits that image."""
    if trace is None:
        return adc
    adc = adc if adc.shares_grid(trace) else resample(adc, trace)
    if not adc.data.any():
        raise DataError("does not overlap the diffusion-weighted image")
    check_adc_against_trace(adc, trace)
    return adc


def _split_trace(series: Image) -> Diffusion:
    """Some scanners put the unweighted image in the same file; it is much the brighter."""
    means = series.data.mean(axis=(0, 1, 2))
    is_weighted = means < 1.25 * means.min()
    b0 = None if is_weighted.all() else series.with_data(series.data[..., means.argmax()])
    return Diffusion(trace=series.with_data(series.data[..., is_weighted].mean(axis=-1)), b0=b0)


def _read_with_signal(*paths: Path) -> Image:
    """The volumes of one or more files that share a grid, as a 4D image."""
    series, *rest = map(read_series, paths)
    if rest:
        series = series.with_data(np.concatenate([each.data for each in (series, *rest)], axis=3))
    _check_signal(series, paths[0])
    return series


def _check_signal(image: Image, path: Path) -> None:
    if image.data.max() <= max(image.data.min(), 0):
        raise DataError(f"{path}: the image is blank")
