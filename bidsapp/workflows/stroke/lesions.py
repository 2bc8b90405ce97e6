"""The hypoperfused tissue, the normal white matter that it is measured against, and the clinical profile."""

from collections.abc import Mapping

import numpy as np

from bidsapp.datasets import stroke_atlas
from bidsapp.errors import DataError
from bidsapp.fate.side import OPPOSITE, Side
from bidsapp.imaging.grids import resample, smooth
from bidsapp.imaging.image import Array, Image, volume_ml
from bidsapp.imaging.lesion_inputs import tissue_adc
from bidsapp.imaging.masks import parts_with
from bidsapp.workflows.contract import Value
from bidsapp.workflows.stroke import STRUCTURES
from bidsapp.workflows.stroke.anatomy import Anatomy

# DEFUSE 3 (Albers et al., NEJM 2018), and the hypoperfusion intensity ratio's second threshold.
CORE_ADC_MM2_S = 620e-6
HYPOPERFUSED_TMAX_S, SEVERE_TMAX_S = 6.0, 10.0
MAX_CORE_ML, MIN_MISMATCH_ML, MIN_MISMATCH_RATIO = 70, 15, 1.8
# The rest are our choice. MTT and TTP have no absolute threshold, so they are compared with normal white matter.
PROLONGED_S = 4.0
VOTE_MM = 2.5
MIN_HYPOPERFUSED_ML = 2.0
# Normal white matter keeps away from grey matter, CSF, the midline and any lesion.
MIN_WHITE_SHARE = 0.85
MAX_WHITE_ADC_RATIO = 1.15
CLEARANCE_MM = 4.0
MIN_WHITE_ML = 1.0
TRIMMED_SHARE = 0.1
# About twice the ADC of normal tissue.
OLD_INFARCT_ADC_MM2_S = 1.5e-3


def find_white_matter(anatomy: Anatomy) -> Image:
    """The template's deep white matter, where the scan shows neither fluid nor white-matter disease."""
    brain, adc = anatomy.brain, anatomy.adc
    structures = stroke_atlas.read_bundled_map(stroke_atlas.STRUCTURE_MAP)
    in_template = structures.with_data(structures.data == list(STRUCTURES).index("white_matter") + 1)
    is_white = resample(smooth(in_template, VOTE_MM), brain, anatomy.to_standard).data > MIN_WHITE_SHARE
    if adc:
        # Smoothed, or the choice would favour the voxels that noise has lowered.
        is_white &= smooth(adc, VOTE_MM).data < MAX_WHITE_ADC_RATIO * tissue_adc(adc, brain)
    is_clear = (smooth(anatomy.tissue, CLEARANCE_MM).data > 0.85) & (smooth(brain, 2 * CLEARANCE_MM).data > 0.9)
    is_lateral = np.abs(anatomy.midline.distance_mm(brain)) > 2 * CLEARANCE_MM
    return brain.with_data(anatomy.tissue.data & is_white & is_clear & is_lateral)


def normal_part(white: Image, lesion: Image, side: Side, anatomy: Anatomy) -> Image:
    """Opposite a one-sided lesion; otherwise on both sides. Always clear of the lesion."""
    clear = white.with_data(white.data & (smooth(lesion, CLEARANCE_MM).data < 0.05))
    opposite = anatomy.midline.hemisphere(clear, OPPOSITE[side]) if side in OPPOSITE else clear
    for part in (opposite, clear):
        if volume_ml(part) >= MIN_WHITE_ML:
            return part
    raise DataError("no normal-appearing white matter was found to compare the lesion with")


def normal_value(image: Image, white: Image) -> float:
    """The mean, without the vessels and lacunes at either end."""
    # SciPy's trim_mean does the same, but its import takes longer than the network.
    values = np.sort(image.data[white.data])
    cut = int(TRIMMED_SHARE * len(values))
    return float(values[cut : len(values) - cut].mean())


def earliest_normal_s(times: Image, white: Image, anatomy: Anatomy) -> float:
    """White matter's time before the lesion is known: that of the faster hemisphere."""
    halves = [anatomy.midline.hemisphere(white, side) for side in OPPOSITE]
    usable = [half for half in halves if volume_ml(half) >= MIN_WHITE_ML]
    if not usable:
        raise DataError("the perfusion maps cover no normal-appearing white matter")
    return min(float(np.median(times.data[half.data])) for half in usable)


def hypoperfusion_rule(name: str, normal_s: float) -> tuple[float, str]:
    """The threshold for a time map, and its name in the metrics."""
    if name == "tmax":
        return HYPOPERFUSED_TMAX_S, f"Tmax > {HYPOPERFUSED_TMAX_S:g} s"
    return normal_s + PROLONGED_S, f"{name.upper()} > normal + {PROLONGED_S:g} s"


def find_delayed(times: Image, threshold_s: float, tissue: Image) -> Image:
    """Tissue where most of the neighbourhood is over the threshold, in parts too large to be noise or a vein."""
    votes = np.where(times.data > threshold_s, 1, -1) * tissue.data
    delayed = tissue.with_data(tissue.data & (smooth(tissue.with_data(votes), VOTE_MM).data > 0))
    return parts_with(delayed, smooth(delayed, VOTE_MM).data > 0.6, MIN_HYPOPERFUSED_ML)


def unexplained_restriction_ml(adc: Image, tissue: Image, core: Image) -> float:
    """Solid tissue away from the core whose ADC is under 620, and a fifth below the brain's."""
    threshold = min(CORE_ADC_MM2_S, 0.8 * float(np.median(adc.data[tissue.data])))
    is_low = tissue.data & (adc.data < threshold) & (smooth(core, CLEARANCE_MM).data < 0.05)
    return volume_ml(tissue.with_data(smooth(tissue.with_data(is_low), VOTE_MM).data > 0.7))


def intensity_ratio(tmax: Image, tissue: Image) -> float | None:
    delayed: Array = find_delayed(tmax, HYPOPERFUSED_TMAX_S, tissue).data
    return float(np.mean(tmax.data[delayed] > SEVERE_TMAX_S)) if delayed.any() else None


def defuse_core_ml(core: Image, adc: Image) -> float:
    """The volume of the trial's core: the part of the diffusion lesion with an ADC under 620."""
    # An ADC of 0 marks a voxel without signal, such as one that an outline takes in beyond a stripped brain.
    is_low = (adc.data != 0) & (adc.data < CORE_ADC_MM2_S)
    return volume_ml(core.with_data(core.data & is_low))


def is_old_infarct(outline: Image, adc: Image) -> bool:
    """Whether most of an outline is fluid, as an infarct becomes only after weeks."""
    values = adc.data[outline.data & (adc.data > 0)]
    return values.size > 0 and bool(np.median(values) > OLD_INFARCT_ADC_MM2_S)


def mismatch_metrics(core_ml: float, hypoperfusion_ml: float, can_judge: bool) -> Mapping[str, Value]:
    """DEFUSE 3's profile, from `defuse_core_ml`. The trial subtracts the volumes, wherever the two lesions lie."""
    difference_ml = hypoperfusion_ml - core_ml
    is_target = (
        core_ml < MAX_CORE_ML
        and difference_ml >= MIN_MISMATCH_ML
        and hypoperfusion_ml >= MIN_MISMATCH_RATIO * core_ml
    )
    return {
        "defuse_mismatch_ml": difference_ml,
        "defuse_mismatch_ratio": hypoperfusion_ml / core_ml if core_ml else None,
        "target_mismatch": is_target if can_judge else None,
    }
