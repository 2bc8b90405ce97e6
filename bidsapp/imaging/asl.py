"""Blood flow from continuous arterial spin labelling in the steady state (Williams 1992; Silva 1999)."""

from dataclasses import dataclass

import numpy as np

from bidsapp.imaging.image import Array

# From mL/g/s to mL/100 g/min.
PER_100_G_MIN = 6000


@dataclass(frozen=True)
class Labelling:
    """The constants of the formula. The defaults were measured in rats at 4.7 T (Shen et al. 2005)."""

    partition_coefficient: float = 0.9
    tissue_t1_s: float = 1.5
    labeling_efficiency: float = 0.75


def undo_decay(difference: Array, delay_s: Array, constants: Labelling) -> Array:
    """Return control minus label as it was when the labelling ended, `delay_s` before each voxel was read.

    The label is taken to relax with the tissue's T1, since a rodent's blood reaches the tissue almost at once.
    """
    return difference * np.exp(delay_s / constants.tissue_t1_s).astype(np.float32)


def compute_cbf(control: Array, label: Array, constants: Labelling) -> Array:
    """In mL/100 g/min, and 0 without signal. Noise may make it negative; clipping would bias low flows."""
    reference = label + (2 * constants.labeling_efficiency - 1) * control
    relative = np.divide(control - label, reference, out=np.zeros_like(reference), where=reference > 0)
    return PER_100_G_MIN * constants.partition_coefficient / constants.tissue_t1_s * relative
