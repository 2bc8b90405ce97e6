"""A session's arterial spin labelling runs and ready CBF maps."""

from collections.abc import Sequence

import numpy as np

from bidsapp.datasets.diffusion import count_volumes
from bidsapp.datasets.index import Participant, Scan
from bidsapp.datasets.nifti import read_series, read_volume_means
from bidsapp.datasets.perfusion import slice_times_s
from bidsapp.datasets.sidecars import MS_PER_S, Sidecar
from bidsapp.datasets.tables import MISSING, NO, read_rows
from bidsapp.errors import DataError, MissingInputError
from bidsapp.imaging.image import Array, Image

CONTINUOUS = ("CASL", "PCASL")
VOLUME_TYPES = ("control", "label", "m0scan", "deltam", "cbf", "norf", "n/a")
# No label lasts this long, so a longer delay is in milliseconds.
MAX_DELAY_S = 10
# Nor is a slice read later than this after the first.
MAX_READOUT_S = 3


def read_volume_types(scan: Scan) -> list[str]:
    """From the nearest `aslcontext.tsv`, one for each volume, in lower case."""
    paths = scan.companions("_aslcontext.tsv")
    if not paths:
        raise MissingInputError(f"{scan.path}: no _aslcontext.tsv to say which volumes are labelled")
    rows = read_rows(paths[-1], "volume_type")
    types = [(row.text("volume_type") or "n/a").lower() for row in rows]
    for row, name in zip(rows, types, strict=True):
        if name not in VOLUME_TYPES:
            raise DataError(f"{row.place}: volume_type is {name!r}; BIDS has {', '.join(VOLUME_TYPES)}")
    if len(types) != count_volumes(scan):
        raise DataError(
            f"{paths[-1]}: {len(types)} rows for the {count_volumes(scan)} volumes of {scan.path.name}"
        )
    return types


def find_m0(participant: Participant, run: Scan, types: Sequence[str]) -> Scan | None:
    """Find the separate M0 scan of a run that holds differences and nothing to divide them by.

    It is the one whose `IntendedFor` names the run, or else its namesake, or else the session's only one.
    """
    if "deltam" not in types or {"control", "m0scan"} & set(types):
        return None
    scans = participant.find(run.session, "m0scan")
    intended = [scan for scan in scans if f"{run.name}.nii" in (Sidecar(scan).text("IntendedFor") or "")]
    namesakes = [scan for scan in scans if scan.name.rpartition("_")[0] == run.name.rpartition("_")[0]]
    return next((found[0] for found in (intended, namesakes, scans) if len(found) == 1), None)


def steady_state_obstacle(sidecar: Sidecar, types: Sequence[str], has_separate_m0: bool) -> str | None:
    """Why the formula for continuous labelling does not hold for a run, if it does not."""
    kind = (sidecar.text("ArterialSpinLabelingType") or "").upper()
    if kind not in CONTINUOUS:
        return "it is pulsed ASL" if kind == "PASL" else "its ArterialSpinLabelingType is not CASL or PCASL"
    if (sidecar.text("BackgroundSuppression") or "").lower() not in NO | MISSING:
        return "its background is suppressed"
    if len(post_labelling_delays(sidecar, types)) > 1:
        return "it has several post-labelling delays"
    if {"control", "label"} <= set(types):
        return None
    if "deltam" not in types:
        return "it has neither control and label volumes nor deltam ones"
    if not (has_separate_m0 or {"control", "m0scan"} & set(types)):
        return "its deltam has no m0scan, either among its volumes or as a file that is clearly its own"
    return None


def post_labelling_delays(sidecar: Sidecar, types: Sequence[str]) -> set[float]:
    """Of the labelled volumes, in the sidecar's unit. BIDS lists 0 for an m0scan."""
    delays = sidecar.numbers("PostLabelingDelay") or [0]
    if len(delays) != len(types):
        return set(delays)
    return {delay for delay, name in zip(delays, types, strict=True) if name in ("label", "deltam")}


def post_labelling_delay_s(sidecar: Sidecar, types: Sequence[str]) -> float:
    """Return the one delay of a run that has no `steady_state_obstacle`. In 2D it is the first slice's."""
    (delay,) = post_labelling_delays(sidecar, types)
    delay_s = delay / MS_PER_S if delay > MAX_DELAY_S else delay
    if not 0 <= delay_s <= MAX_DELAY_S:
        raise sidecar.error("PostLabelingDelay", f"outside 0 to {MAX_DELAY_S} s")
    return delay_s


def slice_delays_s(sidecar: Sidecar) -> Array:
    """Return how long after the first slice each was read, in a shape that broadcasts to the image."""
    is_3d = (sidecar.text("MRAcquisitionType") or "").upper() == "3D"
    if is_3d or len(set(sidecar.numbers("SliceTiming") or [])) < 2:
        return np.zeros(1)
    times_s = np.array(slice_times_s(sidecar, MAX_READOUT_S))
    return times_s - times_s.min()


def read_means(scan: Scan, types: Sequence[str]) -> dict[str, Image]:
    """Read the mean image of each volume type."""
    names, groups = np.unique(types, return_inverse=True)
    series = read_volume_means(scan.path, groups)
    return {str(name): series.with_data(series.data[..., index]) for index, name in enumerate(names)}


def read_m0(scan: Scan) -> Image:
    """Read the mean of a separate M0 scan's volumes."""
    series = read_series(scan.path)
    return series.with_data(series.data.mean(axis=3))
