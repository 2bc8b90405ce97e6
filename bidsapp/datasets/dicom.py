"""Converting one DICOM series to NIfTI, with dcm2niix."""

import math
import re
from pathlib import Path

import dcm2niix

from bidsapp.datasets.contrasts import why_not_t2_weighted
from bidsapp.datasets.dicom_frames import SLICES_MISSING, check_slice_spacing, frame_times_s, read_stacks
from bidsapp.datasets.dicom_timing import FRAME_TIMES
from bidsapp.datasets.files import read_json, write_json
from bidsapp.datasets.nifti import read_header
from bidsapp.datasets.scan_kinds import MAPS
from bidsapp.errors import DataError, naming

# Ignore the user's own defaults, write an anonymous sidecar, and name files by protocol and series number.
ARGUMENTS = ("-g", "i", "-b", "y", "-ba", "y", "-z", "n", "-f", "%p_%s")
# What dcm2niix saves beside a series (its FILENAMING.md): a copy with derived volumes, the phase, and overlays.
BY_PRODUCT = re.compile(r"_(ADC|ph|ROI\d+)$")
# Words in dcm2niix's log.
GAP_WARNINGS = ("Missing images", "Interslice distance varies", "not divisible by number of repeats")
SPLIT_BY_TRIGGER = "trigger time varies"


def convert_series(source: Path, kind: str, scratch: Path) -> Path:
    """Convert a folder, or the folder of one file, into `scratch`, and return the image."""
    # A Philips map has its unit only as it is displayed. A signal is comparable between series only without that.
    options = ["-p", "n" if kind in MAPS else "y"]
    images, log = _run_dcm2niix(source, scratch / "first", options)
    if kind == "dsc" and SPLIT_BY_TRIGGER in log:
        # Philips stamps each frame with a trigger time. GE's are slice times, so they are not always ignored.
        images, log = _run_dcm2niix(source, scratch / "second", [*options, "--ignore_trigger_times"])
    if kind == "t2w":
        images = _without_early_echoes(images)
    if len(images) > 1:
        names = ", ".join(path.stem for path in images)
        raise DataError(f"{source}: gives {len(images)} images ({names}); name a folder with one whole series")
    (image,) = images
    if kind == "t2w" and (reason := why_not_t2_weighted(read_json(image.with_suffix(".json")))):
        raise DataError(f"{source}: {reason}; give the series with the late echo")
    _check_volumes(source, image, kind)
    return image


def _run_dcm2niix(source: Path, folder: Path, options: list[str]) -> tuple[list[Path], str]:
    """Return the images, of which there is at least one, and the log."""
    folder.mkdir()
    arguments = [*ARGUMENTS, *options, "-o", str(folder), str(source.resolve())]
    done = dcm2niix.main(arguments, capture_output=True, text=True, errors="replace")
    log = done.stderr + done.stdout
    if any(warning in log for warning in GAP_WARNINGS):
        raise DataError(f"{source}: {SLICES_MISSING}")
    images = [path for path in sorted(folder.glob("*.nii")) if not BY_PRODUCT.search(path.stem)]
    if done.returncode or not images:
        cause = next((line.strip() for line in log.splitlines() if "Error" in line), "no image")
        raise DataError(f"{source}: neither NIfTI nor a DICOM series that dcm2niix can convert ({cause})")
    return images, log


def _without_early_echoes(images: list[Path]) -> list[Path]:
    """If the images are the echoes of one series, keep the latest."""
    sidecars = [read_json(image.with_suffix(".json")) for image in images]
    series = {sidecar.get("SeriesNumber") for sidecar in sidecars}
    by_echo_time = {sidecar.get("EchoTime", 0): image for sidecar, image in zip(sidecars, images, strict=True)}
    if len(series) == 1 and len(by_echo_time) == len(images):
        return [by_echo_time[max(by_echo_time)]]
    return images


def _check_volumes(source: Path, image: Path, kind: str) -> None:
    """Look for the gaps that dcm2niix closes without a word, and add a DSC series' times to its sidecar."""
    volumes = math.prod(read_header(image).get_data_shape()[3:])
    if volumes == 1:
        return
    stacks = read_stacks(source if source.is_dir() else source.parent)
    if {len(frames) for frames in stacks.values()} != {volumes}:
        return  # a file holds several volumes, or the folder holds by-products too
    with naming(source):
        check_slice_spacing(list(stacks))
        times_s = frame_times_s(list(stacks.values())) if kind == "dsc" else None
    if times_s:
        sidecar = image.with_suffix(".json")
        write_json(sidecar, read_json(sidecar) | {FRAME_TIMES: times_s})
