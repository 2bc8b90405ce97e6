"""The two scales on which a Philips image can be converted (Chenevert et al. 2014, PMC3998685)."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel as nib

# Sidecars give the slopes to six digits.
SLOPE_TOLERANCE = 1e-4


def display_factor(path: Path, metadata: Mapping[str, Any]) -> float:
    """Return what brings a NIfTI map to the values that the scanner displays, which alone have the map's unit.

    By default dcm2niix divides those by the rescale slope and the scale slope. Some versions say so in the
    sidecar without doing it, so the factor is 1 unless the header's own slope shows that it was done.
    """
    rescale_slope = metadata.get("PhilipsRescaleSlope")
    scale_slope = metadata.get("PhilipsScaleSlope")
    if not isinstance(rescale_slope, int | float) or not isinstance(scale_slope, int | float):
        return 1.0
    header_slope = nib.load(path).dataobj.slope  # type: ignore[attr-defined]
    is_divided = math.isclose(header_slope * scale_slope, 1, rel_tol=SLOPE_TOLERANCE)
    return rescale_slope * scale_slope if is_divided else 1.0
