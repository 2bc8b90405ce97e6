"""Ready ADC maps: their unit, and whether they are ADC maps at all."""

import re

import numpy as np

from bidsapp.datasets.sidecars import Sidecar
from bidsapp.errors import DataError
from bidsapp.imaging.adc_likeness import looks_exponential, looks_unweighted, sample_inner_head
from bidsapp.imaging.image import Image

# A scan's typical ADC, CSF and air included. Units that are rarely used need a value nearer to the brain's.
COMMON_UNITS_MM2_S = (1.0, 1e-3, 1e-6, 1e6)
PLAUSIBLE_ADC_MM2_S = (0.1e-3, 4e-3)
RARE_UNITS_MM2_S = (1e-2, 1e-4, 1e-5, 1e-7)
BRAIN_ADC_MM2_S = (0.5e-3, 2e-3)
# What scanners call a series that is the b = 0 image alone, such as Philips' sB0.
UNWEIGHTED_SERIES = re.compile(r"[sd]?b[ _=-]?0", re.IGNORECASE)


def find_adc_unit(adc: Image) -> float:
    """The power of ten, in mm²/s, that makes a map's typical value a brain's."""
    positive = adc.data[adc.data > 0]
    # Interpolation leaves tiny values around a stripped brain.
    typical = float(np.median(positive[positive > np.percentile(positive, 95) / 20]))
    for units, (low, high) in ((COMMON_UNITS_MM2_S, PLAUSIBLE_ADC_MM2_S), (RARE_UNITS_MM2_S, BRAIN_ADC_MM2_S)):
        for unit in units:
            if low <= typical * unit <= high:
                return unit
    raise DataError(f"its typical value, {typical:.3g}, is not a brain's ADC in any unit")


def check_adc_sidecar(sidecar: Sidecar) -> None:
    """Refuse a map that the scanner called something else."""
    image_types = re.findall(r"\w+", (sidecar.text("ImageType") or "").upper())
    if {"EADC", "EXP", "FA"}.intersection(image_types):
        raise sidecar.error("ImageType", "so it is not an ADC map")
    if "ADC" not in image_types and UNWEIGHTED_SERIES.fullmatch(sidecar.text("SeriesDescription") or ""):
        raise sidecar.error("SeriesDescription", "so it is the b = 0 image and not an ADC map")


def check_adc_against_trace(adc: Image, trace: Image) -> None:
    """Refuse a map that does not fall where the trace, on the same grid, rises."""
    values = sample_inner_head(adc, trace)
    if looks_exponential(*values):
        raise DataError("it is bright where the DWI is, as an exponential ADC is; give the ADC map itself")
    if looks_unweighted(*values):
        raise DataError(
            "it follows the trace's brightness, so either it is the b = 0 image and not an ADC map, "
            "or the trace is not a diffusion-weighted image"
        )
