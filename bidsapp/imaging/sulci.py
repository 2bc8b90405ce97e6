"""The sulcal index: how much of the outer cerebrum lies on a bright ridge of fluid in a T2w.

Every scan is read at one resolution, one fluid contrast and one noise level, so that the index depends on the
sulci and not on the protocol.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bidsapp.imaging.fluid import Fluid
from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.quality import MAD_PER_SIGMA

# A ridge's height is how far it stands above its surroundings within the slice, over the tissue's intensity.
SURROUND_SIGMA_MM = 1.8
# Its strength is the root mean square of the heights nearby. Cortex without fluid stays under the threshold.
STRENGTH_SIGMA_MM = 1.5
STRENGTH_THRESHOLD = 0.042
# A voxel lies on the ridge from this share of its strength up.
CREST_SHARE = 0.66
# The noise in ridge heights at which every scan is read.
COMMON_NOISE = 0.01
MIN_SOFTNESS = 0.003
# About half of a sulcus's height comes from its two banks of cortex, which do not brighten with the fluid.
USUAL_FLUID_CONTRAST = 1.4
HEIGHT_EXPONENT = 0.58
# Only what is brighter than the brain's median makes a ridge, which leaves this much of the noise.
NOISE_KEPT = 0.7
# The share of the band that passes the threshold grows about as the square of the fluid in it. So the index is
# the geometric mean of that share and this one, which follows the fluid, and is about 10 in a healthy adult.
REFERENCE_PERCENT = 18
# Keeps the map above 0 throughout the band, so that it also shows where the band lies.
LEAST_SURENESS = 1e-6


@dataclass(frozen=True)
class Sulci:
    # How surely each voxel of the band lies on a sulcus; 0 outside the band.
    map: Image
    # The spread of ridge heights in white matter. Above COMMON_NOISE, noise starts to count as sulci.
    noise: float

    def index_percent(self, within: Array | bool = True) -> float | None:
        """The index of the band, or of its part within a mask; None if there is no such part."""
        values = self.map.data[(self.map.data > 0) & within]
        return float(np.sqrt(REFERENCE_PERCENT * 100 * values.mean(dtype=float))) if values.size else None


def measure_sulci(fluid: Fluid, band: Array, white_matter: Array) -> Sulci:
    """`band` and `white_matter` are masks on the fluid's grid."""
    excess = fluid.excess.data / (fluid.pure / USUAL_FLUID_CONTRAST) ** HEIGHT_EXPONENT
    heights = _ridge_heights(fluid, np.maximum(excess, 0))
    in_white = _ridge_heights(fluid, excess)[white_matter] * NOISE_KEPT
    noise = float(np.median(np.abs(in_white - np.median(in_white)))) / MAD_PER_SIGMA

    # Half of the noise's power lies above 0.
    power = _blurred(fluid, np.maximum(heights, 0) ** 2, STRENGTH_SIGMA_MM) - (noise**2 - COMMON_NOISE**2) / 2
    strength = np.sqrt(np.maximum(power, 0))
    # Adding Gaussian noise up to the common level, and counting ridges over the threshold, has this expectation.
    softness = np.sqrt(max(COMMON_NOISE**2 - noise**2, MIN_SOFTNESS**2))
    sureness = special.ndtr((strength[band] - STRENGTH_THRESHOLD) / softness)
    sureness *= heights[band] > CREST_SHARE * strength[band]
    sureness *= fluid.presence

    values = np.zeros(band.shape, np.float32)
    values[band] = sureness.clip(LEAST_SURENESS)
    return Sulci(fluid.excess.with_data(values), noise)


def _ridge_heights(fluid: Fluid, values: Array) -> Array:
    return values - _blurred(fluid, values, SURROUND_SIGMA_MM)


def _blurred(fluid: Fluid, values: Array, sigma_mm: float) -> Array:
    """Within the slices."""
    return smooth(fluid.excess.with_data(values), sigma_mm * (np.arange(3) != fluid.slice_axis)).data
