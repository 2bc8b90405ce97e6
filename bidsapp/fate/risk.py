"""A voxel model's outputs: the risk map, the predicted infarct, and their picture."""

from collections.abc import Mapping
from typing import Any

from bidsapp.fate.forecast import is_called
from bidsapp.fate.names import INFARCT, RISK
from bidsapp.imaging.image import Image
from bidsapp.reports.mosaic import HEAT, Outline, Scale, mosaic
from bidsapp.reports.page import Figure

LOWEST_SHOWN_RISK = 0.1
PREDICTED_COLOUR, OUTCOME_COLOUR = "#39ff14", "#00e5ff"


def risk_images(risk: Image, threshold: float) -> dict[str, Image]:
    """The map, and the mask of the voxels at or above the threshold."""
    return {RISK: risk, INFARCT: risk.with_data(is_called(risk.data, threshold))}


def risk_figure(
    background: Image, images: Mapping[str, Image], final: Image | None, caption: str, **layout: Any
) -> Figure:
    """`images` holds `risk_images`; `final` is the measured infarct, if known; `layout` goes to `mosaic`."""
    outlines = [Outline(images[INFARCT], "predicted infarct", PREDICTED_COLOUR)]
    if final is not None:
        outlines.append(Outline(final, "final infarct", OUTCOME_COLOUR))
    overlay = (images[RISK], Scale(LOWEST_SHOWN_RISK, 1, HEAT, "risk of infarction"))
    return mosaic(background, caption, outlines=outlines, overlay=overlay, **layout)
