"""Sessions on which to measure the swelling checks: usable ones of poor quality, and ones broken on purpose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.painted_heads import AGES, PaintedHead
from benchmarks.rescanning import Rescan, rescan
from bidsapp.datasets.atlases import find_atlas
from bidsapp.datasets.nifti import read_image, read_mask
from bidsapp.imaging.grids import bounding_box, crop, resample, smooth
from bidsapp.imaging.image import Image, positions_mm
from bidsapp.imaging.motion import rigid
from bidsapp.simulation.swelling import Protocol
from training.label_maps import label_map_paths

MAX_TILT_RADIANS = np.radians(15)
CLINICAL = ("sub-01/ses-1/anat/sub-01_ses-1", "sub-01/ses-2/anat/sub-01_ses-2", "sub-04/ses-1/anat/sub-04_ses-1")
CONTRAST_SETS = (("T2w",), ("T2w",), ("T1w",), ("T2w", "T1w"))


@dataclass(frozen=True)
class Session:
    """Scans by contrast, and the true brain, whose grid is its own."""

    kind: str
    scans: dict[str, Image]
    brain: Image


def usable_session(data: Path, source: str, rng: Generator) -> Session:
    """Degrade a head at random. `source` is `ixi` or `clinical` (real), or one of AGES (painted)."""
    sharp = _sharp_head(data, source, rng)
    centre_mm = positions_mm(sharp.brain).mean(axis=0)
    pose = rigid(rng.uniform(-1, 1, 3) * MAX_TILT_RADIANS, rng.uniform(-4, 4, 3) - centre_mm, centre_mm)
    brain = Image(sharp.brain.data, pose @ sharp.brain.affine)
    framing = rng.choice(["whole", "whole", "whole", "cropped", "stripped"])
    scans = {}
    for contrast, image in sharp.scans.items():
        image = Image(image.data, pose @ image.affine)
        inside = resample(brain, image).data
        level = float(np.median(image.data[inside > 0.5]))
        if framing == "stripped":
            image = image.with_data(image.data * smooth(image.with_data(inside), 1).data)
        scan = _poor_scan(image, level, contrast, brain, rng)
        if framing == "cropped":
            scan = crop(scan, bounding_box(scan.with_data(resample(brain, scan).data > 0.5), rng.uniform(0, 4)))
        scans[contrast] = scan
    return Session(f"{source} {'+'.join(scans)} {framing}", scans, brain)


def broken_session(data: Path, source: str, fault: str, rng: Generator) -> Session:
    session = usable_session(data, source, rng)
    if fault in WRONG_HEADERS:
        turn = np.eye(4)
        turn[:3, :3] = WRONG_HEADERS[fault]
        scans = {name: Image(scan.data, turn @ scan.affine) for name, scan in session.scans.items()}
        return Session(f"{fault}: {session.kind}", scans, Image(session.brain.data, turn @ session.brain.affine))
    return replace(session, kind=f"{fault}: {session.kind}", scans=OTHER_FAULTS[fault](data, session, rng))


def _sharp_head(data: Path, source: str, rng: Generator) -> Session:
    contrasts = CONTRAST_SETS[rng.integers(len(CONTRAST_SETS))]
    if source == "ixi":
        heads = list(find_atlas(str(data / "atlas-ixi")).files.values())
        files = heads[rng.integers(len(heads))]
        return Session(source, {"T1w": read_image(files["t1w"])}, read_mask(files["brain"]))
    if source == "clinical":
        name = f"clinical/{rng.choice(CLINICAL)}"
        # The T1w lies on a grid of its own, and is only roughly where the mask is.
        scans = {"T2w": read_image(data / f"{name}_T2w.nii.gz")}
        return Session(source, scans, read_mask(data / f"reference/{name}_desc-brain_mask.nii.gz"))
    paths = label_map_paths(data)
    head = _painted_head(paths[rng.integers(len(paths))], source)
    narrowed_mm = rng.choice([0, 0.4, 0.8, 1.5])
    scans = {contrast: head.paint(contrast, narrowed_mm) for contrast in contrasts}
    return Session(source, scans, head.brain.with_data(head.brain.data > 0.5))


@lru_cache(60)
def _painted_head(path: Path, age: str) -> PaintedHead:
    return PaintedHead.read(path, AGES[age])


def _poor_scan(image: Image, level: float, contrast: str, brain: Image, rng: Generator) -> Image:
    axis = rng.choice([2, 2, 1, 0])
    span_mm = np.ptp(positions_mm(brain)[:, axis]) * rng.uniform(0.85, 1.15)
    slices = Protocol(rng.uniform(1, 2), rng.uniform(4, 7.5), axis, span_mm, rng.uniform(0.03, 0.12))
    fluid_gain = rng.uniform(0.8, 1.4) if contrast == "T2w" else 1
    scan = rescan(image, level, Rescan(slices, rng.choice([0, 0, 0.8, 1.5]), fluid_gain), rng)
    places = np.indices(scan.shape) / np.reshape(scan.shape, (3, 1, 1, 1)) * 2 - 1
    shading = np.exp(np.tensordot(rng.uniform(-0.3, 0.3, 3), places, 1))
    bands = np.expand_dims(rng.normal(1, 0.02, scan.shape[axis]), tuple({0, 1, 2} - {axis}))
    return scan.with_data((scan.data * shading * bands).astype(np.float32))


def _two_people(data: Path, session: Session, rng: Generator) -> dict[str, Image]:
    t2w = next(each for _ in range(99) if (each := usable_session(data, "adult", rng).scans.get("T2w")))
    return {"T2w": t2w, "T1w": usable_session(data, "ixi", rng).scans["T1w"]}


def _shuffled_slices(data: Path, session: Session, rng: Generator) -> dict[str, Image]:
    """As when the two passes of an interleaved scan are stacked one after the other."""

    def stacked(scan: Image) -> Image:
        order = np.argsort(np.arange(scan.shape[scan.slice_axis]) % 2, kind="stable")
        return scan.with_data(scan.data.take(order, scan.slice_axis))

    return {name: stacked(scan) for name, scan in session.scans.items()}


def _half_lost(data: Path, session: Session, rng: Generator) -> dict[str, Image]:
    """No signal from the back of the head, as when a coil element fails."""

    def darkened(scan: Image) -> Image:
        is_kept = np.arange(scan.shape[1])[:, None] > scan.shape[1] * 0.55
        return scan.with_data(np.where(is_kept, scan.data, scan.data * 0.03))

    return {name: darkened(scan) for name, scan in session.scans.items()}


WRONG_HEADERS = {
    "back to front": np.diag([1, -1, 1]),
    "upside down": np.diag([1, 1, -1]),
    "both": np.diag([1, -1, -1]),
    "axes swapped": np.eye(3)[[0, 2, 1]],
    "axes cycled": np.eye(3)[[2, 0, 1]],
}
OTHER_FAULTS: dict[str, Callable[[Path, Session, Generator], dict[str, Image]]] = {
    "two people": _two_people,
    "slices out of order": _shuffled_slices,
    "half lost": _half_lost,
}
