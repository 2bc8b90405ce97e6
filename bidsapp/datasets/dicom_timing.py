"""From the frames' time stamps, as a converter records them, to the timing fields of BIDS."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bidsapp.errors import DataError

# dcm2niix's name for the time stamps. Beside them, its RepetitionTime is their mean step, gaps included.
FRAME_TIMES = "FrameTimesStart"
# Stamps that are cut to whole seconds stray from their true times, but by less than a lost frame shifts them.
MAX_STRAY_IN_FRAMES = 0.75
# dcm2niix's own tolerance for steps that count as equal.
STEP_TOLERANCE_S = 0.05


def with_volume_timing(metadata: Mapping[str, Any], volumes: int) -> dict[str, Any]:
    """Turn a sidecar's time stamps into a `RepetitionTime`, or if they are uneven a `VolumeTiming`."""
    if FRAME_TIMES not in metadata:
        return dict(metadata)
    times_s = _checked_times(metadata[FRAME_TIMES], volumes)
    others = {key: value for key, value in metadata.items() if key not in (FRAME_TIMES, "RepetitionTime")}
    steps_s = np.diff(times_s)
    if np.ptp(steps_s) <= STEP_TOLERANCE_S:
        return others | {"RepetitionTime": round(float(steps_s.mean()), 4)}
    # Where dcm2niix has replaced the scanner's own value, it keeps that under the first name.
    stated_s = metadata.get("RepetitionTimeExcitation", metadata.get("RepetitionTime"))
    if isinstance(stated_s, int | float) and stated_s > 0:
        stray_in_frames = times_s / stated_s - np.arange(volumes)
        if np.ptp(stray_in_frames) < MAX_STRAY_IN_FRAMES:
            return others | {"RepetitionTime": stated_s}
    return others | {"VolumeTiming": times_s.tolist()}


def _checked_times(listed: Any, volumes: int) -> np.ndarray:
    is_numeric = isinstance(listed, list) and all(isinstance(time, int | float) for time in listed)
    if not is_numeric or len(listed) != volumes or volumes < 2 or not (np.diff(listed) > 0).all():
        raise DataError(f"its {FRAME_TIMES} is not a rising list of times for its {volumes} volumes")
    return np.subtract(listed, listed[0], dtype=float)
