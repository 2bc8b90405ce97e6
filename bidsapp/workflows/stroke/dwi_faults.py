"""The acute diffusion images, corrected for motion and spoiled slices, and the faults that remain in them."""

from functools import partial

from bidsapp.datasets.diffusion import read_diffusion
from bidsapp.errors import DataError, naming
from bidsapp.imaging.clipping import clipped_share_of_head
from bidsapp.imaging.diffusion import MIN_B_SPAN, Diffusion
from bidsapp.imaging.dwi_motion import realign
from bidsapp.imaging.dwi_slices import repair_ready, repair_series
from bidsapp.imaging.ghosts import ghost_ratio
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.quality import noise_ratio, texture_and_sharpness
from bidsapp.imaging.slices import describe_faults
from bidsapp.workflows.contract import Visit
from bidsapp.workflows.found import Found

# Motion is corrected, but it also changes the signal in ways that realignment cannot undo.
WARN_MOTION_MM = 4
# Shares of the head. A weighted image loses its infarct first, but an unweighted one only its CSF.
MAX_CLIPPED_WEIGHTED = 0.0005
MAX_CLIPPED_UNWEIGHTED = 0.05
# With more, normal tissue is clipped too, and no level or ADC holds.
MAX_CLIPPED_AT_ALL = 0.3
# Twice the ghost that was found not to move a core.
MAX_GHOST_RATIO = 0.1
# Real scans gave up to 0.055 of noise, textures of 0.06 to 0.12, and sharpnesses of 0.75 to 1.0.
MAX_NOISE_RATIO = 0.11
MAX_TEXTURE = 0.16
MIN_SHARPNESS = 0.56
IMAGE_NAMES = {"trace": "trace", "b0": "b = 0 image", "adc": "ADC map"}


def read_corrected_diffusion(found: Found, visit: Visit) -> Diffusion:
    """Read the DWI, with a finding for each thing that was converted or corrected."""
    found.details["dwi_steps"] = []
    diffusion, notes = read_diffusion(visit.scans, correct=partial(_correct_series, found))
    for note in notes:
        found.note(note)
    if "dwi" in visit.scans:
        return diffusion
    if diffusion.trace:
        with naming(visit.scans["trace"].path):
            _check_clipping(found, diffusion.trace.data, "trace", MAX_CLIPPED_WEIGHTED)
    diffusion, faults = repair_ready(diffusion)
    for name, each in faults.items():
        _warn_of_estimate(found, f"the {IMAGE_NAMES[name]} has {describe_faults(each)}")
    return diffusion


def check_ghosts(found: Found, trace: Image, brain: Image) -> None:
    """Both lie on the scan's whole field of view."""
    if (ratio := ghost_ratio(trace, brain)) > MAX_GHOST_RATIO:
        found.warn(f"the DWI has a ghost with {ratio:.0%} of the brain's signal, which may add to the core")


def check_detail(found: Found, trace: Image, brain: Image) -> None:
    texture, sharpness = texture_and_sharpness(trace, brain)
    if (noise := noise_ratio(trace, brain)) > MAX_NOISE_RATIO:
        found.warn(f"the DWI is noisy ({noise:.0%} of its signal), so the core may be wrong")
    elif texture > MAX_TEXTURE:
        found.warn(
            f"the DWI is mottled or striped (texture {texture:.2f}), so small lesions may be missed or false"
        )
    elif sharpness < MIN_SHARPNESS:
        found.warn(f"the DWI is blurred (sharpness {sharpness:.2f}), so small lesions may be missed")


def _correct_series(found: Found, series: Image, b_values: Array) -> Image:
    is_weighted = b_values >= b_values.min() + MIN_B_SPAN
    _check_clipping(found, series.data[..., is_weighted], "DWI", MAX_CLIPPED_WEIGHTED)
    _check_clipping(found, series.data[..., b_values.argmin()], "b = 0 image", MAX_CLIPPED_UNWEIGHTED)

    # Slices are spoiled as they are acquired, so they are repaired before realignment mixes them.
    repair = repair_series(series, b_values)
    if repair.restored:
        found.note(f"the DWI has {describe_faults(repair.restored)}, restored from its other volumes")
        found.details["dwi_steps"].append("restored_slices")
    for b, each in repair.estimated.items():
        _warn_of_estimate(found, f"the DWI has {describe_faults(each)} at b = {b:.0f}")

    realigned = realign(repair.series, b_values)
    if motion_mm := realigned.displacement_mm.max():
        report = found.warn if motion_mm > WARN_MOTION_MM else found.note
        report(f"the head moved by {motion_mm:.1f} mm during the DWI, whose volumes were realigned")
        found.details["dwi_steps"].append("motion")
    return realigned.series


def _warn_of_estimate(found: Found, fault: str) -> None:
    found.warn(f"{fault}; no other volume shows that part, so a lesion there may be missed or false")
    found.details["dwi_steps"].append("estimated_slices")


def _check_clipping(found: Found, values: Array, name: str, max_share: float) -> None:
    share = clipped_share_of_head(values)
    fault = f"{share:.1%} of the head is clipped at the {name}'s highest value"
    if share > MAX_CLIPPED_AT_ALL:
        raise DataError(f"{fault}; export it again with its full range")
    if share > max_share:
        found.warn(f"{fault}, so the core may be wrong")
