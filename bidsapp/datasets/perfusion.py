"""A session's raw DSC series or ready perfusion maps. BIDS has no names for them, so we take those in use."""

from typing import Any

import numpy as np

from bidsapp.datasets.diffusion import count_volumes
from bidsapp.datasets.dsc_timing import read_frame_timing
from bidsapp.datasets.index import Origin, Participant, Scan
from bidsapp.datasets.nifti import read_header, stored_axes
from bidsapp.datasets.sidecars import MS_PER_S, Sidecar

DSC = "dsc"
SERIES_SUFFIXES = ("dsc", "pwi", "4dpwi", "perf")
MAP_SUFFIXES = {
    "cbf": ("cbf", "rcbf"),
    "cbv": ("cbv", "rcbv"),
    "mtt": ("mtt",),
    "tmax": ("tmax",),
    "ttp": ("ttp",),
}
TE_RANGE_S = (0.005, 0.2)
SECONDS_PER_UNIT = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ds": 0.1, "cs": 0.01, "ms": 0.001, "msec": 0.001}


def has_perfusion(participant: Participant, session: str | None) -> bool:
    return bool(_series(participant, session) or _maps(participant, session, "given", "raw", "found"))


def find_perfusion(participant: Participant, session: str | None) -> dict[str, Scan]:
    """The series under the role `dsc`, or else maps by name. Maps from --derivatives replace a series."""
    series = _series(participant, session)
    if series and _maps(participant, session, "given").keys() <= {"cbf", "cbv"}:
        return {DSC: next((scan for scan in series if count_volumes(scan) > 1), series[0])}
    return _maps(participant, session, "given", "raw", "found")


def perfusion_facts(scans: dict[str, Scan]) -> dict[str, Any]:
    """What the stages need from the sidecars: a series' timing, or the scale and any stated unit of each map."""
    return _series_facts(Sidecar(scans[DSC])) if DSC in scans else _map_facts(scans)


def _map_facts(scans: dict[str, Scan]) -> dict[str, Any]:
    sidecars = {name: Sidecar(scan) for name, scan in scans.items()}
    units = {name: (sidecar.text("Units") or "").lower() for name, sidecar in sidecars.items()}
    return {
        "seconds_per_unit": {name: SECONDS_PER_UNIT[u] for name, u in units.items() if u in SECONDS_PER_UNIT},
        "map_factors": {name: sidecar.map_factor() for name, sidecar in sidecars.items()},
        "notes": [note for sidecar in sidecars.values() for note in sidecar.notes],
    }


def _series_facts(sidecar: Sidecar) -> dict[str, Any]:
    tr_s, frame_times_s = read_frame_timing(sidecar)
    facts = {
        "tr_s": tr_s,
        "te_s": sidecar.seconds("EchoTime", *TE_RANGE_S),
        "slice_times_s": slice_times_s(sidecar, tr_s),
        "notes": sidecar.notes,
    }
    return facts | ({"frame_times_s": frame_times_s} if frame_times_s else {})


def _series(participant: Participant, session: str | None) -> list[Scan]:
    scans = participant.find(session, *SERIES_SUFFIXES)
    return [scan for scan in scans if scan.entities.get("acquisition", "").lower() not in ("asl", "dce", "ctp")]


def _maps(participant: Participant, session: str | None, *origins: Origin) -> dict[str, Scan]:
    found = {name: participant.find(session, *ends, origins=origins) for name, ends in MAP_SUFFIXES.items()}
    return {name: scans[0] for name, scans in found.items() if scans}


def slice_times_s(sidecar: Sidecar, tr_s: float) -> list[Any] | None:
    """Nested lists that broadcast to the image as it is read, whatever order its axes are stored in."""
    listed = sidecar.numbers("SliceTiming")
    if listed is None:
        return None
    direction = sidecar.text("SliceEncodingDirection") or "k"
    if direction.removesuffix("-") not in ("i", "j", "k"):
        raise sidecar.error("SliceEncodingDirection", "not i, j or k")
    stored, times = "ijk".index(direction[0]), np.array(listed)
    count = read_header(sidecar.scan.path).get_data_shape()[stored]
    if len(times) != count:
        raise sidecar.error("SliceTiming", f"with {len(times)} times for {count} slices")
    if times.max() > 10 * tr_s:
        times /= MS_PER_S
        sidecar.notes.append("SliceTiming was read as milliseconds")
    if times.min() < 0 or times.max() > 1.01 * tr_s:
        raise sidecar.error("SliceTiming", f"outside the repetition time of {tr_s:g} s")
    axis, sign = stored_axes(sidecar.scan.path)[stored].astype(int)
    ordered = times[:: sign * (-1 if direction.endswith("-") else 1)]
    return np.moveaxis(ordered.reshape(-1, 1, 1), 0, axis).tolist()
