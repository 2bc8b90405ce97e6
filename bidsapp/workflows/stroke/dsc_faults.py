"""What can be wrong with a DSC series that still gives maps."""

import numpy as np

from bidsapp.imaging.bolus import Bolus
from bidsapp.imaging.clipping import clipped_share_of_head
from bidsapp.imaging.dsc import DscMaps
from bidsapp.imaging.dsc_slices import repair_frames
from bidsapp.imaging.grids import resample
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.same_head import asymmetry_correlation
from bidsapp.imaging.slices import describe_faults
from bidsapp.workflows.contract import Finding
from bidsapp.workflows.stroke.anatomy import Anatomy
from bidsapp.workflows.stroke.dwi_faults import WARN_MOTION_MM

SHORT_TAIL_S = 25
# In peaks of the brain's mean curve. Cortex reaches about 2.
MIN_INPUT_HEIGHT = 2.5
# Of the series' slices and frames. With more refilled, the curves are largely made up.
MAX_REFILLED_SHARE = 0.05
# Of the head, before the bolus. CSF is the first to be clipped, and has no bolus.
MAX_CLIPPED_SHARE = 0.05
# Two scans of one head gave 0.6 or more, and of two heads under 0.15.
MIN_ASYMMETRY_CORRELATION = 0.25


def refill_spoiled_slices(series: Image, times_s: Array, findings: list[Finding]) -> tuple[Image, Array]:
    """Return the repaired series, and which of its (slices, frames) were refilled."""
    repair = repair_frames(series, times_s)
    if count := np.count_nonzero(repair.is_refilled):
        subject = (
            "1 spoiled slice of the DSC series was"
            if count == 1
            else f"{count} spoiled slices of the DSC series were"
        )
        is_much = repair.is_refilled.mean() > MAX_REFILLED_SHARE
        findings.append(Finding("warn" if is_much else "pass", f"{subject} refilled from the frames around"))
    if repair.lasting:
        faults = describe_faults(repair.lasting)
        findings.append(Finding("warn", f"the DSC series has {faults} in every frame, so volumes may be wrong"))
    return repair.series, repair.is_refilled


def check_curves(maps: DscMaps, bolus: Bolus, tr_s: float, findings: list[Finding]) -> None:
    if (motion_mm := maps.displacement_mm.max()) > WARN_MOTION_MM:
        findings.append(Finding("warn", f"the head moved by {motion_mm:.1f} mm during the DSC series"))
    if maps.aif.max() < MIN_INPUT_HEIGHT * maps.mean_curve.max():
        findings.append(Finding("warn", "the arterial input is hardly above tissue, so Tmax may read short"))
    if (tail_s := (bolus.stop - 1 - bolus.peak) * tr_s) < SHORT_TAIL_S:
        text = f"the series ends {tail_s:.0f} s after the peak; late tissue's CBV reads low"
        findings.append(Finding("warn", text))
    if maps.leaking_ml:
        findings.append(Finding("pass", f"contrast leaked in {maps.leaking_ml:.0f} mL, and was corrected for"))


def check_first_pass(is_refilled: Array, positions: Array, bolus: Bolus, findings: list[Finding]) -> None:
    """Interpolation bridges one frame of the bolus, but not two in a row. `positions` are in `bolus`'s frames."""
    during = is_refilled[:, np.abs(positions - bolus.peak) <= bolus.peak - bolus.arrival]
    if (during[:, 1:] & during[:, :-1]).any():
        findings.append(
            Finding("warn", "a slice is spoiled in successive frames of the bolus, so its times may be off")
        )


def check_clipping(baseline: Image, findings: list[Finding]) -> None:
    if (share := clipped_share_of_head(baseline.data)) > MAX_CLIPPED_SHARE:
        text = f"{share:.0%} of the head is clipped at the DSC series' highest value, so its bolus reads low"
        findings.append(Finding("warn", text))


def mismatch_with_dwi(frames: list[Image], to_series: Array, covered: Image, anatomy: Anatomy) -> str | None:
    """Say why these frames of the series seem not to show the DWI's head, if they do not."""
    aligned = [resample(frame, anatomy.brain, to_series) for frame in frames]
    likeness = asymmetry_correlation(anatomy.reference, aligned, covered, anatomy.midline)
    if likeness is None or likeness >= MIN_ASYMMETRY_CORRELATION:
        return None
    if likeness <= -MIN_ASYMMETRY_CORRELATION:
        return "the DSC series looks like the DWI's mirror image; check left and right in both"
    return "the sulci of the DSC series do not match the DWI's; check that it shows the same head"
