"""The checks that a time point must pass, and the doubts that are reported beside its numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bidsapp.errors import DataError
from bidsapp.fate.side import OPPOSITE
from bidsapp.imaging.image import Image
from bidsapp.imaging.in_plane import noise_level
from bidsapp.imaging.midline import Midline
from bidsapp.workflows.contract import Finding
from bidsapp.workflows.rodent.tissue import TissueTypes

# A living brain's ADC; one under the middle value may be ischaemic throughout.
MIN_ADC_MM2_S, LOW_ADC_MM2_S, MAX_ADC_MM2_S = 0.3e-3, 0.53e-3, 1.3e-3
NOISY, TOO_NOISY = 0.2, 0.4
# Shares of the brain: the least in the smaller hemisphere, and the most without a tissue type.
MIN_HEMISPHERE, MAX_FLUID = 0.4, 0.35
# The healthy median CBF's least share of the unaffected brain's ninth decile.
MIN_MEDIAN_FLOW = 0.35
ADVICE = "check the brain mask, or give one with --derivatives"


def check_brain(adc: Image, brain: Image, midline: Midline) -> float:
    """Returns the ADC's noise as a share of its median."""
    typical = float(np.median(adc.data[brain.data]))
    if not MIN_ADC_MM2_S <= typical <= MAX_ADC_MM2_S:
        raise DataError(f"a median ADC of {typical:.2g} mm²/s is not a living brain's; check the b-values")
    if not (noise_ratio := noise_level(adc, brain) / typical) <= TOO_NOISY:
        raise DataError(f"the ADC's noise is {noise_ratio:.0%} of its median, too much to tell tissues apart")
    right = midline.hemisphere(brain, "right").data.sum() / brain.data.sum()
    if min(right, 1 - right) < MIN_HEMISPHERE:
        raise DataError(f"no midline was found, as {right:.0%} of the brain would be on the right; {ADVICE}")
    return noise_ratio


def check_tissue(types: TissueTypes, cbf: Image | None, brain: Image, midline: Midline, occluded: str) -> None:
    """A mask that has leaked is known by muscle's fast diffusion and low flow."""
    if (share := (types.labels.data[brain.data] == 0).mean()) > MAX_FLUID:
        raise DataError(f"{share:.0%} of the brain mask diffuses like muscle or fluid; {ADVICE}")
    # The occluded side may be hyperaemic, and then says nothing of normal flow.
    unaffected = midline.hemisphere(brain, OPPOSITE[occluded]) if occluded in OPPOSITE else brain
    if cbf and types.healthy["cbf"] < MIN_MEDIAN_FLOW * np.percentile(cbf.data[unaffected.data], 90):
        raise DataError(f"neither hemisphere has normal flow to compare with; {ADVICE}")


def doubts(metrics: Mapping[str, Any], species: str | None, occluded: str) -> list[Finding]:
    side, scale, is_low = metrics["side"], metrics["header_scale"], metrics["healthy_adc"] < LOW_ADC_MM2_S
    warnings = {
        "both hemispheres seem affected: check the brain mask and the healthy values": side == "both",
        f"another time point's lesion is on the {occluded}": side == OPPOSITE.get(occluded),
        "the ADC is low even on the better side, so the core may be missed": is_low,
        "the ADC map is noisy, so small lesions may be missed": metrics["noise_ratio"] > NOISY,
        "participants.tsv has no species to confirm that this is a rodent": scale > 1 and not species,
    }
    notes = [Finding("pass", f"the header's lengths were read as {scale:g} times the true ones")] * (scale != 1)
    return notes + [Finding("warn", text) for text, applies in warnings.items() if applies]
