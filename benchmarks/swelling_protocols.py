"""One head on many protocols, and as it swells: `python -m benchmarks.swelling_protocols [PART...]`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import spoiling
from benchmarks.datasets import new_dataset
from benchmarks.hard_scans import CLINICAL
from benchmarks.painted_heads import AGES, PaintedHead
from benchmarks.processes import brainrisk, real_data, run_parts
from benchmarks.rescanning import RESCANS, rescan
from bidsapp.datasets.nifti import read_image, read_mask, write_image
from bidsapp.datasets.tables import write_table
from bidsapp.imaging.image import Image, positions_mm
from tests.support import read_metrics
from training.label_maps import label_map_paths

SEED = 5501
# No constant was chosen on the label maps from this one on.
FIRST_FRESH_HEAD = 10
MEASURES = ["sulcal_index", "ventricle_ml", "csf_ml", "sulcal_csf_ml"]
# Each step of worsening is scanned on another protocol than the one before.
WORSE = {
    "worse1": replace(RESCANS["coronal"], fluid_gain=1.3),
    "worse2": RESCANS["axial"],
    "worse3": replace(RESCANS["sagittal"], blur_mm=1),
}
# How far each step moves the walls of all fluid in, and in how many of a real scan's pixels it narrows it.
NARROWED_MM, NARROWED_PIXELS = (0.4, 0.9, 1.8), (1, 2, 5)
DIMMED_SHARES = (0.25, 0.5, 0.75, 1)


def protocols(folder: Path) -> None:
    brainrisk(real_data() / "protocols", folder, "participant", "--workflow", "swelling")
    _show("`protocols`: one real T2w, degraded seven ways", read_metrics(folder))


def real_heads(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    for number, name in enumerate(CLINICAL):
        t2w, brain = _centred(name)
        level = float(np.median(t2w.data[brain.data]))
        scans = {session: rescan(t2w, level, protocol, rng) for session, protocol in RESCANS.items()}
        for (session, protocol), pixels in zip(WORSE.items(), NARROWED_PIXELS, strict=True):
            scans[session] = rescan(spoiling.narrowed(t2w, brain, pixels), level, protocol, rng)
        _write_sessions(folder, f"real{number}", scans)
    brainrisk(folder / "bids", folder / "out", "participant")
    _show("Three real T2w, degraded by us in the same ways", read_metrics(folder / "out"))


def painted_heads(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    for number, path in enumerate(label_map_paths(real_data())[FIRST_FRESH_HEAD:]):
        head = PaintedHead.read(path, AGES["child" if number % 2 else "adult"])
        t2w = head.paint("T2w")
        level = float(np.median(t2w.data[head.brain.data > 0.5]))
        scans = {session: rescan(t2w, level, protocol, rng) for session, protocol in RESCANS.items()}
        for (session, protocol), narrowed_mm in zip(WORSE.items(), NARROWED_MM, strict=True):
            scans[session] = rescan(head.paint("T2w", narrowed_mm), level, protocol, rng)
        _write_sessions(folder, f"painted{number}", scans)
    brainrisk(folder / "bids", folder / "out", "participant")
    _show("Ten simulated heads, half of them made a child's", read_metrics(folder / "out"))


def dimmed(folder: Path) -> None:
    """All of the brain's fluid turned into grey matter alike, which at first looks like a shorter echo."""
    for number, name in enumerate(CLINICAL):
        t2w, brain = _centred(name)
        for share in (0, *DIMMED_SHARES):
            stem = f"sub-real{number}x{100 * share:03.0f}"
            write_image(new_dataset(folder) / f"{stem}/anat/{stem}_T2w.nii.gz", spoiling.dimmed(t2w, brain, share))
    brainrisk(folder / "bids", folder / "out", "participant")
    table = read_metrics(folder / "out").set_index("participant_id")[["qc", *MEASURES]]
    print(f"\nThree real T2w, with that percent of their fluid removed\n{table.round(1).to_string()}")


def _centred(name: str) -> tuple[Image, Image]:
    t2w = read_image(real_data() / f"clinical/{name}_T2w.nii.gz")
    brain = read_mask(real_data() / f"reference/clinical/{name}_desc-brain_mask.nii.gz")
    affine = t2w.affine.copy()
    affine[:3, 3] -= positions_mm(brain).mean(axis=0)
    return Image(t2w.data, affine), Image(brain.data, affine)


def _write_sessions(folder: Path, label: str, scans: Mapping[str, Image]) -> None:
    """One a day, in that order."""
    root = new_dataset(folder) / f"sub-{label}"
    for session, scan in scans.items():
        write_image(root / f"ses-{session}/anat/sub-{label}_ses-{session}_T2w.nii.gz", scan)
    rows = [{"session_id": f"ses-{name}", "acq_time": f"2020-01-{day:02d}"} for day, name in enumerate(scans, 1)]
    write_table(root / f"sub-{label}_sessions.tsv", rows)


def _show(title: str, table: pd.DataFrame) -> None:
    is_worse = table["session_id"].str.contains("worse")
    unchanged = table[~is_worse].groupby("participant_id")[MEASURES]
    spreads = 100 * (unchanged.max() - unchanged.min()) / unchanged.mean()
    shown = unchanged.mean().round(1).join(spreads.round().add_suffix(" spread %"))
    if is_worse.any():
        worse = table[is_worse].pivot(index="participant_id", columns="session_id", values="sulcal_index")
        shown = shown.join((100 * worse.div(unchanged.mean()["sulcal_index"], axis=0)).round().add_suffix(" %"))
    print(f"\n{title} (targets: spreads of 20% and 15%; an index under 40% at the end)\n{shown.to_string()}")
    print(f"  QC: {table['qc'].value_counts().to_dict()}")
    print(f"  unchanged: {table[~is_worse]['change'].value_counts().to_dict()}")
    for session, rows in table[is_worse].groupby("session_id"):
        print(f"  {session}: {rows['change'].value_counts().to_dict()}")


if __name__ == "__main__":
    run_parts(__doc__, protocols, real_heads, painted_heads, dimmed)
