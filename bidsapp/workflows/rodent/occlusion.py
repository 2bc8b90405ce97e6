"""Which side an animal's artery was occluded on, from all of its time points."""

from collections.abc import Sequence

import numpy as np

from bidsapp.fate.side import OPPOSITE, lesion_side
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.workflows.rodent import CORE, MISMATCH
from bidsapp.workflows.rodent.time_point import TimePoint
from bidsapp.workflows.rodent.tissue import CRITERIA


def find_occluded_side(points: Sequence[TimePoint]) -> str:
    """Return `left`, `right`, or `none` if no scan after the onset has a one-sided lesion.

    `points` are in time order. The ADC decides wherever it can, since flow alone does not tell ischaemia on one
    side from hyperaemia on the other.
    """
    baselines = [point for point in points if point.is_baseline]
    later = [point for point in points if not point.is_baseline]
    return _side_of_largest_core(later) or _side_of_first_deficit(later, baselines) or "none"


def _side_of_largest_core(points: Sequence[TimePoint]) -> str | None:
    largest_ml, found = 0.0, None
    for point in points:
        core = _of_type(point.tissue_types(use_flow=False).labels, CORE)
        side = lesion_side(core, point.head.midline)
        if side in OPPOSITE and volume_ml(core) > largest_ml:
            largest_ml, found = volume_ml(core), side
    return found


def _side_of_first_deficit(points: Sequence[TimePoint], baselines: Sequence[TimePoint]) -> str | None:
    """Tissue that has kept its baseline flow is no deficit. It only looks like one beside a hyperaemic side."""
    baseline_cbf = [np.median(point.flow.cbf.data[point.brain.data]) for point in baselines if point.flow.cbf]
    kept_cbf = CRITERIA["cbf"].abnormal * min(baseline_cbf, default=np.inf)
    for point in points:
        if point.flow.cbf is None:
            continue
        deficit = _of_type(point.tissue_types().labels, MISMATCH)
        side = lesion_side(deficit, point.head.midline)
        if side in OPPOSITE:
            return OPPOSITE[side] if np.median(point.flow.cbf.data[deficit.data]) > kept_cbf else side
    return None


def _of_type(labels: Image, label: int) -> Image:
    return labels.with_data(labels.data == label)
