"""A fall in the whole brain's ADC, as after cardiac arrest, which leaves no normal tissue to compare with."""

import numpy as np

from bidsapp.imaging.diffusion import CLINICAL_B
from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Image
from bidsapp.imaging.lesion_inputs import tissue_adc

# An adult's tissue at b = 1000. Scanners and people differ by about a tenth.
NORMAL_ADC_MM2_S = 0.8e-3
# Below this share of normal, which is 620×10⁻⁶ mm²/s at b = 1000, the fall is not such a difference.
MAX_DIFFUSE_RATIO = 0.775
# Tissue's kurtosis lowers its ADC by about this share for each 1,000 s/mm² (Jensen et al. 2005).
FALL_PER_CLINICAL_B = 0.14
# Above b = 1500 fluid's signal is lost in noise, and its ADC reads lower than this.
CLINICAL_FLUID_ADC_MM2_S = 2.4e-3
# Assumed for a map that states no b and has no such fluid.
HIGH_B = 2500
MAX_B = 4000
# Noise is outvoted within this distance.
VOTE_MM = 1.5


def diffuse_ratio(adc: Image, brain: Image, b: float | None) -> float:
    """The tissue's median ADC over the normal one, if it has fallen beyond doubt; otherwise 1.

    `adc` is in mm²/s, and `b` is the b-value behind it in s/mm², if that is known.
    """
    if b is None:
        has_fluid = np.percentile(adc.data[brain.data], 99) > CLINICAL_FLUID_ADC_MM2_S
        b = CLINICAL_B if has_fluid else HIGH_B
    excess_b = np.clip(b, CLINICAL_B, MAX_B) - CLINICAL_B
    normal = NORMAL_ADC_MM2_S * (1 - FALL_PER_CLINICAL_B * excess_b / CLINICAL_B)
    ratio = float(tissue_adc(adc, brain) / normal)
    return ratio if ratio < MAX_DIFFUSE_RATIO else 1.0


def find_fallen_tissue(adc: Image, brain: Image, ratio: float) -> Image:
    """Where the ADC is beyond doubt below the normal one, in a brain with that `diffuse_ratio`."""
    limit = MAX_DIFFUSE_RATIO * tissue_adc(adc, brain) / ratio
    is_low = brain.with_data(brain.data & (adc.data > 0) & (adc.data < limit))
    return brain.with_data(brain.data & (smooth(is_low, VOTE_MM).data > 0.5))
