"""The final infarct: the follow-up's outline on the acute grid."""

import numpy as np

from bidsapp.datasets.outlines import OUTLINE
from bidsapp.fate.follow_up import move_follow_up
from bidsapp.fate.names import ADC, BRAIN, FINAL
from bidsapp.imaging.image import volume_ml
from bidsapp.workflows.contract import Case, Context, Finding, Result, Value
from bidsapp.workflows.stroke import FOLLOW_UP, T2, TRACE, StrokeOptions
from bidsapp.workflows.stroke.anatomy import REGISTRATION_MM
from bidsapp.workflows.stroke.given_masks import mask_source
from bidsapp.workflows.stroke.lesions import is_old_infarct
from bidsapp.workflows.stroke.location import in_standard_space

MIN_SHARE_INSIDE = 0.8


def outcome(case: Case, results: list[Result], context: Context[StrokeOptions]) -> list[Result]:
    (acute,), (later,) = results, case.follow_ups
    names = (T2, ADC, TRACE) if acute.details.get("t2_source") == "b0" else (ADC, TRACE)
    reference = acute.images[next(name for name in names if name in acute.images)]
    moved = move_follow_up(later.scans, reference, acute.images[BRAIN], REGISTRATION_MM)
    name = later.scans[OUTLINE].path.name
    if ADC in acute.images and is_old_infarct(moved.infarct, acute.images[ADC]):
        old = Finding("warn", f"no final infarct: {name} outlines an old one, already fluid in the acute scan")
        return [Result(acute.stem, acute.session, findings=[old])]
    metrics: dict[str, Value] = {"final_infarct_ml": volume_ml(moved.infarct)}
    if later.session == acute.session:  # our own `label-final_mask`, as the user corrected it
        metrics["mask_source"] = mask_source(case.visits[0], "final")
    images = {FINAL: moved.infarct} | ({FOLLOW_UP: moved.scan} if moved.scan else {})
    if "to_standard" in acute.details:
        images |= in_standard_space(images, np.array(acute.details["to_standard"]))
    outside = Finding("warn", f"{1 - moved.share_inside:.0%} of the final infarct lies outside the acute brain")
    findings = [outside] if moved.share_inside < MIN_SHARE_INSIDE else []
    return [Result(acute.stem, acute.session, metrics, images, findings)]
