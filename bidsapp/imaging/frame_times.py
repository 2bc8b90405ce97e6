"""DSC series whose frames are unevenly spaced, as when some were lost."""

import numpy as np

from bidsapp.errors import DataError
from bidsapp.imaging.bolus import MIN_TAIL_S, Bolus
from bidsapp.imaging.image import Array, Image

# An artery's first pass is about 6 s wide, so frames further apart than this can miss its peak.
MAX_STEP_S = 3.2
# Of the usual step. A longer one has lost a frame.
LOST_FRAME_STEP = 1.5


def to_even_frames(series: Image, times_s: Array, tr_s: float) -> Image:
    """A series that was taken at `times_s`, from 0, interpolated linearly to one frame every `tr_s`."""
    even_s = tr_s * np.arange(round(times_s[-1] / tr_s) + 1)
    positions = np.interp(even_s, times_s, np.arange(len(times_s)))
    frames = np.moveaxis(series.data, 3, 0)
    even = np.empty((len(positions), *series.shape), np.float32)
    for frame, position in zip(even, positions, strict=True):
        before, after = frames[int(np.floor(position))], frames[int(np.ceil(position))]
        frame[...] = before + np.float32(position % 1) * (after - before)
    return series.with_data(np.moveaxis(even, 0, 3))


def check_gaps(times_s: Array, tr_s: float, bolus: Bolus) -> None:
    """Raise if interpolation had to make up part of the first pass. `bolus` counts the even frames."""
    starts_s, ends_s = times_s[:-1], times_s[1:]
    is_long = ends_s - starts_s > max(MAX_STEP_S, LOST_FRAME_STEP * tr_s)
    is_in_pass = (ends_s > bolus.arrival * tr_s) & (starts_s < bolus.peak * tr_s + MIN_TAIL_S)
    if len(gaps := np.flatnonzero(is_long & is_in_pass)):
        start_s, end_s = starts_s[gaps[0]], ends_s[gaps[0]]
        raise DataError(f"frames are missing between {start_s:g} and {end_s:g} s, while the bolus passes")
