"""Telling a T2w from the proton-density echo that often shares its series and its name."""

from collections.abc import Mapping
from typing import Any

from bidsapp.datasets.index import Participant, Scan
from bidsapp.datasets.sidecars import MS_PER_S
from bidsapp.errors import BrainriskError, DataError

# Clinical spin echoes are read at 10 to 35 ms for proton density, and from 60 ms for T2.
MAX_PROTON_DENSITY_ECHO_S = 0.04
# No echo is this late, so a longer time is in milliseconds.
MAX_ECHO_S = 1
# Above this field T2 is so short that an echo of 30 ms can be T2-weighted.
MAX_CLINICAL_FIELD_T = 3.5
# DICOM's terms for gradient-echo and echo-planar sequences, whose contrast does not follow from the echo time.
OTHER_SEQUENCES = ("GR", "EP")


def find_t2w(participant: Participant, session: str | None) -> list[Scan]:
    """List a session's T2w scans, best first. Raises if all that have the name are proton-density scans."""
    named = participant.find(session, "T2w")
    reasons = [why_not_t2_weighted(_metadata(scan)) for scan in named]
    if named and all(reasons):
        raise DataError(f"{named[0].path}: {reasons[0]}; add the late echo, or rename it to _PDw")
    return [scan for scan, reason in zip(named, reasons, strict=True) if not reason]


def why_not_t2_weighted(metadata: Mapping[str, Any]) -> str | None:
    """Give the reason if a sidecar is that of a proton-density scan. One without an echo time is trusted."""
    echo = _positive_number(metadata, "EchoTime")
    field_t = _positive_number(metadata, "MagneticFieldStrength")
    if echo is None or (field_t and field_t > MAX_CLINICAL_FIELD_T):
        return None
    if any(term in str(metadata.get("ScanningSequence")) for term in OTHER_SEQUENCES):
        return None
    echo_s = echo / MS_PER_S if echo > MAX_ECHO_S else echo
    if echo_s > MAX_PROTON_DENSITY_ECHO_S:
        return None
    return f"an echo time of {echo_s * MS_PER_S:g} ms gives a proton-density scan, not a T2w"


def _metadata(scan: Scan) -> dict[str, Any]:
    """Nothing is measured from an anatomical scan's sidecar, so a damaged one does not stop the run."""
    try:
        return scan.metadata()
    except BrainriskError:
        return {}


def _positive_number(metadata: Mapping[str, Any], key: str) -> float | None:
    value = metadata.get(key)
    return value if isinstance(value, int | float) and value > 0 else None
