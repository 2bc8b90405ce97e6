"""When the frames of a DSC series were taken, from every field that tells."""

import math

import numpy as np

from bidsapp.datasets.dicom_timing import FRAME_TIMES, with_volume_timing
from bidsapp.datasets.diffusion import count_volumes
from bidsapp.datasets.nifti import read_header
from bidsapp.datasets.sidecars import MS_PER_S, Sidecar
from bidsapp.errors import DataError, naming
from bidsapp.imaging.image import Array

TR_RANGE_S = (0.2, 5.0)
VOLUME_TIMING = "VolumeTiming"
# Steps that differ by less than this share are the same.
STEP_TOLERANCE = 0.02


def read_frame_timing(sidecar: Sidecar) -> tuple[float, list[float] | None]:
    """The usual time between frames in seconds, and each frame's time from the first if they are uneven."""
    if FRAME_TIMES in sidecar.values and VOLUME_TIMING not in sidecar.values:
        count = count_volumes(sidecar.scan)
        with naming(sidecar.scan.path):
            timing = with_volume_timing(sidecar.values, count)
        # Beside time stamps, the header has only their mean step.
        times = timing.get(VOLUME_TIMING) or np.arange(count) * timing["RepetitionTime"]
        return _listed_timing(sidecar, FRAME_TIMES, np.array(times))
    if listed := sidecar.numbers(VOLUME_TIMING):
        return _listed_timing(sidecar, VOLUME_TIMING, np.array(listed))
    return _repetition_time_s(sidecar), None


def _listed_timing(sidecar: Sidecar, key: str, times: Array) -> tuple[float, list[float] | None]:
    count = count_volumes(sidecar.scan)
    if len(times) != count:
        raise sidecar.error(key, f"with {len(times)} times for {count} volumes")
    if count < 2 or np.diff(times).min() <= 0:
        raise sidecar.error(key, "but each time must be later than the one before")
    usual_step = float(np.median(np.diff(times)))
    tr_s = _as_seconds(usual_step)
    if tr_s is None:
        raise sidecar.error(key, "with steps outside {:g} to {:g} s".format(*TR_RANGE_S))
    if tr_s != usual_step:
        sidecar.notes.append(f"{key} was read as milliseconds")
    times_s = (times - times[0]) * tr_s / usual_step
    steps_s = np.diff(times_s)
    if np.allclose(steps_s, tr_s, rtol=STEP_TOLERANCE):
        return float(steps_s.mean()), None
    sidecar.notes.append(f"frames up to {steps_s.max():.3g} s apart were interpolated to steps of {tr_s:.3g} s")
    return tr_s, times_s.tolist()


def _repetition_time_s(sidecar: Sidecar) -> float:
    """From the sidecar or the header. Where they differ, as with several shots a frame, either may be right."""
    stated_s = sidecar.seconds("RepetitionTime", *TR_RANGE_S)
    step = float(read_header(sidecar.scan.path)["pixdim"][4])
    # Exactly 1 is what software writes when it does not know.
    header_s = None if step == 1 else _as_seconds(step)
    if stated_s and header_s and not math.isclose(stated_s, header_s, rel_tol=STEP_TOLERANCE):
        raise sidecar.error(
            "RepetitionTime", f"but its header has {header_s:g} s between volumes; correct the wrong one"
        )
    if stated_s:
        return stated_s
    if header_s is None:
        raise DataError(
            f"{sidecar.scan.path}: no RepetitionTime or VolumeTiming in its sidecar, and no time in its header"
        )
    sidecar.notes.append(f"the repetition time, {header_s:g} s, is from the NIfTI header")
    return header_s


def _as_seconds(step: float) -> float | None:
    """A time between frames in seconds or milliseconds; None if it fits neither."""
    low, high = TR_RANGE_S
    return next((each for each in (step, step / MS_PER_S) if low <= each <= high), None)
