"""Where and when the files of a 4D DICOM series were acquired, which shows whether any are missing.

dcm2niix stacks the files that it is given. It does not notice a slice that every volume lacks, nor lost
volumes in a GE series or in one without times, and it misreads the clock at midnight.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bidsapp.datasets.sidecars import MS_PER_S
from bidsapp.errors import DataError

SLICES_MISSING = "the DICOM series has gaps; some of its slices are missing"
TAGS = [
    "AcquisitionTime",
    "ImagePositionPatient",
    "InstanceNumber",
    "Manufacturer",
    "Rows",
    "TemporalPositionIdentifier",
    "TriggerTime",
]
SECONDS_PER_DAY = 86_400
# A missing slice doubles the distance between its neighbours.
MAX_SPACING_RATIO = 1.5

Position = tuple[float, ...]


class Frame(NamedTuple):
    """One file. Frames sort in the order in which dcm2niix stacks them. What a file does not state is 0."""

    temporal_position: int
    instance: int
    clock_s: float
    trigger_s: float


def read_stacks(folder: Path) -> dict[Position, list[Frame]]:
    """Read the frames of a folder's images, in order, by their slice's position in mm."""
    stacks: dict[Position, list[Frame]] = {}
    for path in folder.rglob("[!.]*"):
        if path.is_file() and (found := _read_frame(path)):
            position, frame = found
            stacks.setdefault(position, []).append(frame)
    return {position: sorted(frames) for position, frames in stacks.items()}


def check_slice_spacing(positions: Sequence[Position]) -> None:
    """Raise unless the slices are evenly spaced."""
    if len(positions) < 3:
        return
    points = np.array(positions)
    along_stack = points[:, np.ptp(points, axis=0).argmax()]
    distances = np.diff(np.sort(along_stack))
    if distances.max() > MAX_SPACING_RATIO * distances.min():
        raise DataError(SLICES_MISSING)


def frame_times_s(stacks: Sequence[list[Frame]]) -> list[float] | None:
    """Return each volume's time after the first, or None for a complete series that states no times.

    `stacks` holds equally many frames for each slice.
    """
    steps = np.diff([_frame_numbers(frames) for frames in stacks])
    if (steps != steps[0]).any():
        raise DataError(SLICES_MISSING)
    frames = min(stacks)
    clock_s = np.unwrap([frame.clock_s for frame in frames], period=SECONDS_PER_DAY)
    trigger_s = np.array([frame.trigger_s for frame in frames])
    for times_s in (clock_s, trigger_s):
        if (np.diff(times_s) < 0).any():
            raise DataError("the files' times contradict their numbers, so the order of the volumes is unknown")
        if (np.diff(times_s) > 0).all():
            return (times_s - times_s[0]).round(4).tolist()
    if np.ptp(steps) > 0:
        raise DataError("the files' numbers show that volumes are missing, and they state no usable times")
    return None


def _frame_numbers(frames: Sequence[Frame]) -> list[int]:
    """Philips numbers its files in any order, but gives each its temporal position."""
    temporal = [frame.temporal_position for frame in frames]
    return temporal if len(set(temporal)) == len(frames) else [frame.instance for frame in frames]


def _read_frame(path: Path) -> tuple[Position, Frame] | None:
    """Return None for a file that is not a well-formed DICOM image."""
    from pydicom import dcmread
    from pydicom.errors import InvalidDicomError

    try:
        with warnings.catch_warnings(action="ignore"):  # about departures from the standard
            header = dcmread(path, stop_before_pixels=True, specific_tags=TAGS)
            maker = str(header.get("Manufacturer")).upper()
            frame = Frame(
                temporal_position=int(header.get("TemporalPositionIdentifier") or 0),
                instance=int(header.get("InstanceNumber") or 0),
                # As in dcm2niix: GE's clock is unreliable, and only Philips counts trigger times from the start.
                clock_s=0 if maker.startswith("GE") else _seconds_of_day(header.get("AcquisitionTime")),
                trigger_s=float(header.get("TriggerTime") or 0) / MS_PER_S if "PHILIPS" in maker else 0,
            )
            position = tuple(round(float(mm), 2) for mm in header.get("ImagePositionPatient") or ())
    except (InvalidDicomError, ValueError):
        return None
    return (position, frame) if "Rows" in header else None


def _seconds_of_day(text: str | None) -> float:
    """Read DICOM's HHMMSS.FFFFFF, which may stop after any part."""
    digits = (text or "").replace(":", "").ljust(6, "0")
    return 3600 * int(digits[:2]) + 60 * int(digits[2:4]) + float(digits[4:])
