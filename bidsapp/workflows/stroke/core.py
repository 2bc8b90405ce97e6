"""The core: the user's outline or the network's, and whether it can be trusted."""

from dataclasses import dataclass

import numpy as np

from bidsapp.datasets import stroke_atlas
from bidsapp.imaging.diffuse_injury import diffuse_ratio, find_fallen_tissue
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.imaging.lesion_inputs import normalize_scan
from bidsapp.imaging.lesion_network import predict_lesions
from bidsapp.imaging.regions import label_lesions
from bidsapp.workflows.contract import Context, Visit
from bidsapp.workflows.found import Found
from bidsapp.workflows.stroke import CORE_PROBABILITY, StrokeOptions, lesions
from bidsapp.workflows.stroke.anatomy import Anatomy
from bidsapp.workflows.stroke.given_masks import read_given_mask

# A lesion counts if the network is sure of some part of it. People draw its edge a little beyond even odds.
EDGE_PROBABILITY = 0.35
SURE_PROBABILITY = 0.99
# With less that is sure, the whole finding could be an artefact.
MIN_SURE_ML = 0.15
# More than this, left out as doubtful, could be a faint infarct.
MAX_DOUBTFUL_ML = 5
MAX_UNEXPLAINED_ML = 20
HAEMATOMA_PROBABILITY = 0.5
MIN_HAEMATOMA_ML = 2


@dataclass(frozen=True)
class Core:
    mask: Image
    # False if there is none, or only specks that give no side and no headline.
    is_definite: bool
    is_diffuse: bool = False


def find_core(found: Found, visit: Visit, anatomy: Anatomy, context: Context[StrokeOptions]) -> Core:
    """Read or predict the core, and add what the checks on it find."""
    if outline := read_given_mask(found, visit, anatomy, "core_outline", "core_drawn_on"):
        if anatomy.adc and lesions.is_old_infarct(outline, anatomy.adc):
            found.warn("most of the lesion outline is fluid, so core_ml is the volume of an old infarct")
        return Core(outline, is_definite=bool(outline.data.any()))
    return _predict_core(found, anatomy, context)


def select_lesions(probability: Image) -> tuple[Image, Image]:
    """Divide the likely voxels into the lesions that hold a sure voxel, and the doubtful rest."""
    likely = probability.with_data(probability.data >= EDGE_PROBABILITY)
    numbers, _ = label_lesions(likely)
    is_kept = np.isin(numbers, np.unique(numbers[probability.data >= SURE_PROBABILITY]))
    return likely.with_data(is_kept), likely.with_data(likely.data & ~is_kept)


def _predict_core(found: Found, anatomy: Anatomy, context: Context[StrokeOptions]) -> Core:
    trace, adc, brain = anatomy.trace, anatomy.adc, anatomy.brain
    ratio = diffuse_ratio(adc, brain, anatomy.whole.adc_b) if adc else 1.0
    scan = normalize_scan(trace, adc, brain, anatomy.to_standard, ratio)
    predicted = predict_lesions(scan, brain, stroke_atlas.LESION_NETWORK, context.map)
    # The network outlines narrow sulci along with their gyri, but fluid is no infarct.
    probability = found.images[CORE_PROBABILITY] = brain.with_data(predicted.core.data * anatomy.tissue.data)
    mask, doubtful = select_lesions(probability)
    sure_ml = volume_ml(brain.with_data(probability.data >= SURE_PROBABILITY))
    core = Core(mask, is_definite=sure_ml >= MIN_SURE_ML)

    if adc and ratio < 1:
        # The network looks for contrast with normal tissue, and here little of that is left.
        mask = mask.with_data(mask.data | find_fallen_tissue(adc, brain, ratio).data)
        core = Core(mask, is_definite=True, is_diffuse=True)
        found.details["diffuse"] = True
        found.warn(f"a diffuse fall in ADC, to {ratio:.0%} of normal; check the b-values if that is unexpected")
    haematoma_ml = volume_ml(brain.with_data(predicted.haematoma.data >= HAEMATOMA_PROBABILITY))
    if haematoma_ml >= MIN_HAEMATOMA_ML:
        found.details["haematoma"] = True
        found.warn(f"about {haematoma_ml:.0f} mL looks like a haematoma; check a T2*-weighted scan or a CT")
    _check_completeness(found, anatomy, mask, doubtful)
    return core


def _check_completeness(found: Found, anatomy: Anatomy, core: Image, doubtful: Image) -> None:
    if anatomy.trace is None:
        found.warn("no trace image, so the core is from the ADC alone, which misses small and older lesions")
    if anatomy.adc is None:
        found.warn("no ADC, so old lesions that shine through on the DWI may count as core, and faint ones not")
    elif (ml := lesions.unexplained_restriction_ml(anatomy.adc, anatomy.tissue, core)) > MAX_UNEXPLAINED_ML:
        found.warn(f"{ml:.0f} mL outside the core has a low ADC; a faint or symmetric infarct may be missed")
    if (ml := volume_ml(doubtful.with_data(doubtful.data & ~core.data))) > MAX_DOUBTFUL_ML:
        found.warn(f"{ml:.0f} mL may be a faint infarct, and is too doubtful to count as core")
