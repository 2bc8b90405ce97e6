"""The bundled pictures of one simulated head, from open to effaced sulci."""

from functools import cache

import numpy as np

from bidsapp.datasets.atlases import BUNDLED_FOLDER
from bidsapp.datasets.files import read_json
from bidsapp.datasets.nifti import read_series
from bidsapp.imaging.grids import box_grid
from bidsapp.imaging.image import Array

# One volume for each step, and in the sidecar their sulcal indices.
SLICES = BUNDLED_FOLDER / "swelling/sulcal_scale.nii.gz"
INDICES = BUNDLED_FOLDER / "swelling/sulcal_scale.json"
# An axial slice of standard space, just above the ventricles.
SLICE_GRID = box_grid(np.array([-84.0, -116, 39.5]), np.array([84.0, 80, 40.5]), 1)
# The stored value of the brain's median.
TISSUE_LEVEL = 80


@cache
def read_scale() -> list[tuple[float, Array]]:
    """Each step's sulcal index, with its slice, (x, y), over the brain's median."""
    slices = np.moveaxis(read_series(SLICES).data[:, :, 0], -1, 0) / TISSUE_LEVEL
    return list(zip(read_json(INDICES)["sulcal_index"], slices, strict=True))
