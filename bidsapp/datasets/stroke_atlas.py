"""What `stroke` bundles in standard space, and a user's own label image there."""

from functools import cache
from pathlib import Path

import numpy as np

from bidsapp.datasets.atlases import BUNDLED_FOLDER
from bidsapp.datasets.nifti import read_image
from bidsapp.errors import DataError
from bidsapp.imaging.image import Image, positions_mm

FOLDER = BUNDLED_FOLDER / "stroke"
LESION_NETWORK = FOLDER / "lesion_network.onnx"
TERRITORY_MAP = FOLDER / "territories_dseg.nii.gz"
STRUCTURE_MAP = FOLDER / "structures_dseg.nii.gz"

# Each region becomes a column of the metrics.
MAX_REGIONS = 2000
# Scaled integers do not bring whole numbers back exactly.
LABEL_TOLERANCE = 0.01
# A box around the brain in every MNI space, and the share of a label image's regions that must lie in it.
BRAIN_BOX_MM = ((-85, -120, -85), (85, 85, 95))
MIN_SHARE_IN_BOX = 0.95


@cache
def read_bundled_map(path: Path) -> Image:
    return read_labels(path)


def read_labels(path: Path) -> Image:
    """Read an image of region numbers, in which 0 is no region."""
    image = read_image(path)
    labels = np.rint(image.data)
    if labels.min() < 0 or np.abs(image.data - labels).max() > LABEL_TOLERANCE:
        raise DataError(f"{path}: a label image holds whole numbers from 0; resample one by nearest neighbour")
    return image.with_data(labels.astype(np.int32))


def read_regions(path: Path) -> Image:
    """Read a user's label image, and check that it could be in MNI space."""
    labels = read_labels(path)
    count = np.count_nonzero(np.unique(labels.data))
    if not 0 < count <= MAX_REGIONS:
        raise DataError(f"{path}: has {count:,} regions, and a label image may have 1 to {MAX_REGIONS:,}")
    points_mm = positions_mm(labels)
    is_inside = np.all((points_mm > BRAIN_BOX_MM[0]) & (points_mm < BRAIN_BOX_MM[1]), axis=1)
    if is_inside.mean() < MIN_SHARE_IN_BOX:
        raise DataError(f"{path}: {1 - is_inside.mean():.0%} of its regions lie outside the brain of MNI space")
    return labels
