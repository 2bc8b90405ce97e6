"""A predictor applied to one participant's voxels: the risks, and the volume to expect."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from bidsapp.fate.covariates import covariate_obstacles, covariates_of
from bidsapp.fate.voxels import stack_columns
from bidsapp.learning.calibration import applicable
from bidsapp.learning.covariates import Values
from bidsapp.learning.learner import Array
from bidsapp.learning.model_file import Predictor
from bidsapp.learning.volume_interval import expectation

EVEN_ODDS = 0.5


@dataclass(frozen=True)
class Forecast:
    # As float32, like the stored map.
    risks: Array
    threshold: float
    # The sum of calibrated risks, with its 90% prediction interval. Without a calibration, the volume called.
    volume: float
    low: float = math.nan
    high: float = math.nan

    @property
    def called(self) -> Array:
        return is_called(self.risks, self.threshold)


def is_called(risks: Array, threshold: float) -> Array:
    """Return which risks reach the threshold. A risk of 0 is never infarct, even at a threshold of 0."""
    return (risks >= threshold) & (risks > 0)


def forecast(
    predictor: Predictor,
    columns: Mapping[str, Array],
    values: Values,
    voxel_volume: float,
    smooth: Callable[[Array], Array] = np.asarray,
) -> Forecast:
    """`columns` holds the features by name. Volumes are in the unit of `voxel_volume`."""
    risks = smooth(predictor.fit.predict_proba(stack_columns(columns, predictor.features)))
    threshold = EVEN_ODDS if predictor.threshold is None else predictor.threshold
    if not predictor.calibrations:
        risks = risks.astype(np.float32)
        return Forecast(risks, threshold, np.count_nonzero(is_called(risks, threshold)) * voxel_volume)
    calibration = applicable(predictor.calibrations, values)
    risks = calibration.probabilities(risks, values)
    expected, doubt = expectation(risks, voxel_volume)
    return Forecast(risks.astype(np.float32), threshold, expected, *calibration.interval.around(expected, doubt))


def covariate_warnings(predictor: Predictor, values: Values) -> list[str]:
    """What a reader must know about how this participant's covariates were used."""
    if obstacles := covariate_obstacles(predictor, values):
        return [f"predicted without covariates, since {' and '.join(obstacles)}"]
    return [
        f"{each.column} is {values[each.column]:g}, so it counts as the end of its training range, "
        f"{each.low:g} to {each.high:g}"
        for each in covariates_of(predictor)
        if not each.levels and not each.low <= float(values[each.column]) <= each.high
    ]
