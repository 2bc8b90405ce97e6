"""SynthSeg's whole-head label maps (Billot et al.), and their place in standard space."""

from pathlib import Path

import numpy as np

from bidsapp.datasets.atlas_heads import reference_head
from bidsapp.datasets.stroke_atlas import read_labels
from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.standard_space import register_to_template

# FreeSurfer's numbers.
FLUID = (4, 5, 14, 15, 24, 30, 43, 44, 62, 72)
CORTEX = (3, 17, 18, 42, 53, 54)
WHITE_MATTER = (2, 41, 85)
WHITE_MATTER_LESIONS = (25, 57)
THALAMUS = (10, 49)
CAUDATE = (11, 26, 50, 58)
PUTAMEN = (12, 51)
PALLIDUM = (13, 52)
BRAINSTEM = (16,)
VENTRAL_DIENCEPHALON = (28, 60)
CEREBELLAR_CORTEX = (8, 47)
CEREBELLAR_WHITE_MATTER = (7, 46)
CHOROID_PLEXUS = (136, 137, 163, 164)
# Higher numbers are the skull, scalp, eyes and neck.
FIRST_OUTSIDE_BRAIN = 500


def label_map_paths(data: Path) -> list[Path]:
    return sorted((data / "label-maps").glob("head-*.nii.gz"))


def read_label_map(path: Path) -> tuple[Image, Array]:
    """Read a head's labels, and find the 4×4 map from its world coordinates to standard space."""
    labels = read_labels(path)
    inside = (labels.data > 0) & (labels.data < FIRST_OUTSIDE_BRAIN)
    tissue = labels.with_data(inside & ~np.isin(labels.data, FLUID))
    # The template's mask holds the sulci, but not all the fluid under the skull.
    brain = labels.with_data(
        inside & (tissue.data | (smooth(tissue, 3).data > 0.2) | (smooth(labels.with_data(inside), 8).data > 0.95))
    )
    return labels, register_to_template(tissue, brain, reference_head()).to_standard
