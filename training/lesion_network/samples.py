"""Training slices: one synthetic patient at a time, as the network sees them."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from bidsapp.imaging import lesion_inputs
from bidsapp.imaging.grids import resample_mask
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.regions import label_lesions
from training.lesion_network import infarcts, mimics
from training.lesion_network.hosts import real_host, synthetic_host
from training.lesion_network.phantom import Phantom
from training.lesion_network.scanner import scan
from training.lesion_network.sources import Sources, Volunteer

SLICES_PER_PATIENT = 32
REAL_HOST_CHANCE = 0.4
TRACE_ONLY_CHANCE = 0.3
ADC_ONLY_CHANCE = 0.08
# A smaller fall in the whole brain's ADC cannot be told from another scanner's normal value.
MAX_DIFFUSE_RATIO = 0.8
# About twice what prediction leaves uncorrected.
MAX_TURN_DEGREES = 25
MAX_SPECK_ML = 0.6
SPECK_WEIGHT = 4
MIN_VISIBLE_PROMINENCE = 2.5


def draw_slices(sources: Sources, volunteers: Sequence[Volunteer], rng: Generator) -> tuple[Array, Array]:
    """Make a patient, and return inputs (slice, channel, x, y) and their truth (slice, 3, x, y).

    The truth is the core, the haematoma, and each voxel's weight in the core's loss.
    """
    if volunteers and rng.random() < REAL_HOST_CHANCE:
        maker = rng.choice(sorted({each.maker for each in volunteers}))
        own = [each for each in volunteers if each.maker == maker]
        phantom = real_host(own[rng.integers(len(own))], rng)
    else:
        phantom = synthetic_host(sources, rng)
    _add_history(phantom, sources, rng)

    normal_decay = _median_decay(phantom)
    stage = infarcts.draw_stage(rng)
    is_diffuse = rng.random() < 0.025
    if is_diffuse:
        infarcts.add_diffuse_injury(phantom, rng)
    else:
        _add_stroke(phantom, stage, sources, rng)
    ratio = _median_decay(phantom) / normal_decay
    scanned = scan(phantom, rng)

    # The trace alone cannot show a diffuse injury, nor the ADC alone a subacute infarct.
    draw = rng.random()
    adc = None if draw < TRACE_ONLY_CHANCE and not is_diffuse else scanned.adc
    trace = None if draw > 1 - ADC_ONLY_CHANCE and stage.name != "subacute" else scanned.trace
    normalized = lesion_inputs.normalize_scan(
        trace, adc, scanned.brain, scanned.to_standard, ratio if ratio < MAX_DIFFUSE_RATIO else 1, MAX_TURN_DEGREES
    )
    core, haematoma = (resample_mask(scanned.brain.with_data(each), normalized.brain) for each in scanned.truth)
    slices = _choose_slices(scanned.brain.data, core.data | haematoma.data, rng)
    y = np.array([core.data, haematoma.data, _weights(core, normalized.prominence)], np.uint8)
    return lesion_inputs.network_inputs(normalized, slices), np.moveaxis(y[..., slices], -1, 0)


def _weights(core: Image, prominence: Image | None) -> Array:
    """How much each voxel counts: more in a speck, and not at all in one that nobody could see."""
    numbers, count = label_lesions(core)
    weights = np.ones(count + 1, np.uint8)
    if prominence is not None:
        peaks = np.zeros(count + 1)
        np.maximum.at(peaks, numbers[core.data], prominence.data[core.data])
        is_speck = np.bincount(numbers.ravel()) * core.voxel_ml < MAX_SPECK_ML
        weights[is_speck] = np.where(peaks[is_speck] > MIN_VISIBLE_PROMINENCE, SPECK_WEIGHT, 0)
    return weights[numbers]


def _add_history(phantom: Phantom, sources: Sources, rng: Generator) -> None:
    if rng.random() < 0.45:
        mimics.add_white_matter_disease(phantom, rng)
    if rng.random() < 0.25:
        mimics.add_old_infarct(phantom, infarcts.draw_outline(phantom, sources, rng), rng)
    if rng.random() < 0.3:
        mimics.add_choroid_cysts(phantom, rng)


def _add_stroke(phantom: Phantom, stage: infarcts.Stage, sources: Sources, rng: Generator) -> None:
    if rng.random() < 0.15:
        return
    if rng.random() < 0.22:
        infarcts.add_territorial_infarct(phantom, infarcts.draw_large_region(phantom, rng), stage, rng)
    for _ in range(rng.choice(3, p=[0.4, 0.45, 0.15])):
        infarcts.add_territorial_infarct(phantom, infarcts.draw_outline(phantom, sources, rng), stage, rng)
    for _ in range(rng.choice(3, p=[0.5, 0.35, 0.15])):
        infarcts.add_deep_infarct(phantom, stage, rng)
    if rng.random() < 0.55:
        infarcts.add_emboli(phantom, stage, rng)
    if rng.random() < 0.1:
        mimics.add_haematoma(phantom, rng)


def _median_decay(phantom: Phantom) -> float:
    unweighted, weighted = (
        each[::3, ::3, ::3][phantom.tissue[::3, ::3, ::3] > 0.8] for each in phantom.tissue_signal
    )
    return float(np.median(np.log((unweighted + 1e-6) / (weighted + 1e-6))))


def _choose_slices(brain: Array, lesions: Array, rng: Generator) -> Array:
    """Slices with a lesion are drawn more often than others, and the small ones at the ends less often."""
    areas = brain.sum(axis=(0, 1))
    weights = np.minimum(areas / areas.max(), 0.3) * np.where(lesions.any(axis=(0, 1)), 2, 1)
    # Systematic sampling repeats a slice only when it must.
    steps = (np.arange(SLICES_PER_PATIENT) + rng.random()) / SLICES_PER_PATIENT
    return np.searchsorted(np.cumsum(weights) / weights.sum(), steps)
