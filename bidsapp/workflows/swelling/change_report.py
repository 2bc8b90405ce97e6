"""The change since a child's scan before, in words and in matched slices."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bidsapp.imaging.grids import box_grid, resample_mask
from bidsapp.reports.mosaic import Scale, mosaic_rows
from bidsapp.reports.page import Answer, Figure, Section, Table, show
from bidsapp.workflows.contract import Result
from bidsapp.workflows.swelling import BRAIN, MATCHED, TITLES
from bidsapp.workflows.swelling.change import Difference
from bidsapp.workflows.swelling.select import CONTRASTS

# The heights in standard space, from the cisterns to the upper sulci, through which slices are shown.
_SLAB = box_grid(np.array([-100.0, -130, -25]), np.array([100.0, 100, 65]), 10)
SHOWN = _SLAB.with_data(np.ones(_SLAB.shape, bool))
HEADLINES = {
    "more_swollen": "More swollen than in session {}",
    "less_swollen": "Less swollen than in session {}",
    "none": "No clear change since session {}",
    "not_comparable": "Not comparable with an earlier scan",
}
READINGS = {
    "more_swollen": "Fell, as with more swelling",
    "less_swollen": "Rose, as with less swelling",
    "none": "No clear change",
}
TABLE_CAPTION = (
    "Measured again where both scans show the brain, so these differ a little from each scan's own numbers. "
    "What repeat scans differ by is a guide, from degraded real scans and simulated ones; it is not a test."
)


def with_change(answer: Answer, result: Result) -> Answer:
    """Put the change first. A calm answer is no longer so if the child is getting worse."""
    change = result.metrics.get("change")
    if not isinstance(change, str):
        return answer
    headline = f"{HEADLINES[change].format(_earlier_session(result))}. {answer.headline}"
    differences = _differences(result)
    notes = []
    if [each.name for each in differences] == ["ventricle_ml"]:
        notes.append("Only the ventricles were compared, since the sulci need a T2w each time.")
    if {"more_swollen", "less_swollen"} <= {each.change for each in differences}:
        notes.append("The ventricles have widened meanwhile, as they do in hydrocephalus.")
    tone = "alert" if change == "more_swollen" else answer.tone
    return replace(answer, headline=headline, detail=" ".join([*notes, answer.detail]), tone=tone)


def change_section(result: Result, predictions: Mapping[str, str]) -> Section | None:
    """None for a scan that was not compared. `predictions` has the model's answers in words, by session ID."""
    differences = _differences(result)
    if not differences:
        return None
    hours = result.details["minutes_since"] / 60
    elapsed = f"{hours:.3g} hours" if hours < 72 else f"{hours / 24:,.0f} days"
    title = f"Change from session {_earlier_session(result)} to session {result.session}, {elapsed} later"
    blocks: list[str | Table | Figure] = [Table(list(map(_row, differences)), TABLE_CAPTION), _slices(result)]
    before, now = (
        predictions.get(each) for each in (str(result.metrics["change_since"]), f"ses-{result.session}")
    )
    if before and now:
        blocks.insert(0, f"The model's probability went from {before} to {now}.")
    return Section(title, blocks)


def _earlier_session(result: Result) -> str:
    return str(result.metrics["change_since"]).removeprefix("ses-")


def _differences(result: Result) -> list[Difference]:
    return [Difference(**each) for each in result.details.get("differences", ())]


def _row(difference: Difference) -> dict[str, str]:
    return {
        "Biomarker": TITLES[difference.name],
        "Earlier": show(difference.earlier, ".1f"),
        "Later": show(difference.later, ".1f"),
        "Change": show(difference.later - difference.earlier, "+.1f"),
        "Repeat scans differ by": f"up to {difference.limit:.1f}",
        "Reading": READINGS[difference.change],
    }


def _slices(result: Result) -> Figure:
    contrast = next(each for each in CONTRASTS if MATCHED["later"].format(each) in result.images)
    earlier, later = (result.images[MATCHED[which].format(contrast)] for which in ("earlier", "later"))
    brain = resample_mask(result.images[BRAIN], later)
    cerebrum = resample_mask(SHOWN, later, np.array(result.details["to_standard"]))
    shared = brain.with_data(brain.data & cerebrum.data & (earlier.data != 0))
    brightest = max(np.percentile(each.data[shared.data], 99.5) for each in (earlier, later))
    return mosaic_rows(
        {f"Earlier: {_earlier_session(result)}": earlier, f"Later: {result.session}": later},
        f"The same slices of both {contrast} scans, aligned and brought to the same sharpness and contrast. "
        f"Their folds correlate {result.details['likeness']:.2f}; two people's give about 0.",
        within=shared,
        count=4,
        scale=Scale(0, 1.1 * float(brightest)),
    )
