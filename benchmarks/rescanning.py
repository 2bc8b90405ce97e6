"""One head on many protocols: another plane, sharpness, fluid brightness and noise."""

from dataclasses import dataclass, replace

import numpy as np

from bidsapp.imaging.grids import FWHM_PER_SIGMA, smooth
from bidsapp.imaging.image import Image
from bidsapp.simulation.swelling import Protocol, thick_slices


@dataclass(frozen=True)
class Rescan:
    slices: Protocol = Protocol(slice_mm=5, span_mm=185)
    # The sigma of a further blur within the slices.
    blur_mm: float = 0
    # Multiplies all that is brighter than tissue, as another echo time does.
    fluid_gain: float = 1


_AXIAL = Rescan().slices
RESCANS = {
    "axial": Rescan(),
    "again": Rescan(replace(_AXIAL, span_mm=190)),
    "coronal": Rescan(replace(_AXIAL, slice_axis=1, span_mm=220)),
    "sagittal": Rescan(replace(_AXIAL, slice_axis=0)),
    "longte": Rescan(fluid_gain=1.55),
    "shortte": Rescan(fluid_gain=0.65),
    "blurred": Rescan(blur_mm=1.5),
}


def rescan(head: Image, tissue_level: float, protocol: Rescan, rng: np.random.Generator) -> Image:
    """Scan a sharp head that lies around the origin. `tissue_level` is the median of its brain."""
    excess = np.maximum(head.data - tissue_level, 0)
    head = head.with_data(head.data + (protocol.fluid_gain - 1) * excess)
    in_plane = np.arange(3) != protocol.slices.slice_axis
    # The samples that make up a voxel are fewer than the head's, so it is blurred between them.
    gaps_mm = np.where(in_plane, protocol.slices.pixel_mm, protocol.slices.slice_mm / 3)
    sigma_mm = np.sqrt(np.maximum(gaps_mm**2 - head.spacing_mm**2, 0)) / FWHM_PER_SIGMA
    ideal = smooth(thick_slices(smooth(head, sigma_mm), protocol.slices), protocol.blur_mm * in_plane)
    real, imaginary = rng.normal(0, protocol.slices.noise * tissue_level, (2, *ideal.shape))
    return ideal.with_data(np.hypot(ideal.data + real, imaginary).astype(np.float32))
