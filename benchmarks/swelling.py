"""The swelling workflow's figures on real pairs: `python -m benchmarks.swelling [PART...]`."""

import shutil
from pathlib import Path

import pandas as pd

from benchmarks import spoiling
from benchmarks.processes import BIN, brainrisk, extracting, measure, peer, real_data, run_parts
from bidsapp.datasets.atlases import find_atlas
from bidsapp.datasets.nifti import read_image, read_mask, write_image
from bidsapp.imaging.grids import field_of_view
from bidsapp.learning.metrics import dice
from bidsapp.workflows.swelling.train import PAPER_FEATURES
from tests.support import bids_errors, read_metrics

PAIRS = (("01", "1"), ("01", "2"), ("04", "1"))
BRAIN = "desc-brain_mask.nii.gz"


def clinical(out: Path) -> None:
    print("\nReal T1w and T2w pairs; Dice inside the T1w's field of view")
    for label, session in PAIRS:
        cost = brainrisk(
            real_data() / "clinical", out, "participant", "--participant-label", label, "--session-label", session
        )
        name = f"sub-{label}/ses-{session}/anat/sub-{label}_ses-{session}_"
        print(f"  sub-{label} ses-{session}: Dice {_clinical_dice(name, out / (name + BRAIN)):.3f}, {cost}")
    first, second = (read_metrics(out).iloc[row] for row in (0, 1))
    change = second["sulcal_index"] / first["sulcal_index"] - 1
    print(f"  between visits: sulcal_index {change:+.1%}, bpf {second['bpf'] - first['bpf']:+.4f}")
    print(f"  bids-validator errors: {len(bids_errors(out))}")


def four_slices(out: Path) -> None:
    cost = brainrisk(real_data() / "four-slices", out, "participant")
    row = read_metrics(out).iloc[0]
    print(f"\nFour real slices: exit {cost.exit_code}, qc {row['qc']}, {row['brain_ml':].notna().sum()} numbers")


def robustness(out: Path) -> None:
    for label, session in PAIRS[::2]:
        name = f"sub-{label}/ses-{session}/anat/sub-{label}_ses-{session}_"
        root = out / label
        _write_changed_pairs(name, root / "bids")
        brainrisk(root / "bids", root / "out", "participant")
        _widen_own_mask(root)
        table = read_metrics(root / "out").set_index("participant_id")
        change = 100 * (table[list(PAPER_FEATURES)] / table.loc["sub-base", list(PAPER_FEATURES)] - 1)
        shown = pd.concat(
            [table[["qc", "bpf", "sulcal_index"]], change.astype(float).round(1).add_suffix(" %")], axis=1
        )
        print(f"\nThe real pair sub-{label} ses-{session}, changed by us\n{shown.round(4).to_string()}")


def _write_changed_pairs(name: str, root: Path) -> None:
    t1w, t2w = (read_image(real_data() / "clinical" / f"{name}{contrast}.nii.gz") for contrast in ("T1w", "T2w"))
    brain = read_mask(real_data() / "reference/clinical" / (name + BRAIN))
    pairs = {
        "base": (t1w, t2w),
        "gainlow": (t1w.with_data(t1w.data * 0.1), t2w.with_data(t2w.data * 0.1)),
        "gainhigh": (t1w.with_data(t1w.data * 10), t2w.with_data(t2w.data * 10)),
        "thick": (spoiling.thickened(t1w), spoiling.thickened(t2w)),
        "noise10": (t1w, spoiling.noisy(t2w, brain, 0.1)),
        **{f"removed{share:03d}": (t1w, spoiling.dimmed(t2w, brain, share / 100)) for share in (25, 50, 75, 100)},
        "removed100noise10": (t1w, spoiling.noisy(spoiling.dimmed(t2w, brain, 1), brain, 0.1)),
        **{f"narrowed{pixels}": (t1w, spoiling.narrowed(t2w, brain, pixels)) for pixels in (1, 3)},
    }
    for label, scans in pairs.items():
        for contrast, scan in zip(("T1w", "T2w"), scans, strict=True):
            write_image(root / f"sub-{label}/anat/sub-{label}_{contrast}.nii.gz", scan)
    shutil.copy(real_data() / "clinical/dataset_description.json", root)


def _widen_own_mask(root: Path) -> None:
    for contrast in ("T1w", "T2w"):
        scan = read_image(root / f"bids/sub-base/anat/sub-base_{contrast}.nii.gz")
        write_image(root / f"bids/sub-widemask/anat/sub-widemask_{contrast}.nii.gz", scan)
    mask = spoiling.widened(read_mask(root / f"out/sub-base/anat/sub-base_{BRAIN}"))
    write_image(root / f"masks/sub-widemask/anat/sub-widemask_{BRAIN}", mask)
    brainrisk(root / "bids", root / "out", "participant", "--derivatives", root / "masks")


def three_heads(out: Path) -> None:
    _beside_stock_ants(find_atlas("adult").folder, "adult", out, "20 times, 1.5 GB; stretch 12 s")


def twelve_heads(out: Path) -> None:
    source, prepared = real_data() / "atlas-ixi", out / "prepared"
    print(f"\nPreparing atlas-ixi, once: {measure(BIN / 'brainrisk-atlas', 'prepare', source, '--out', prepared)}")
    _beside_stock_ants(source, prepared, out, "40 times, Dice no worse")


def _beside_stock_ants(atlas: Path, ours_atlas: Path | str, out: Path, target: str) -> None:
    """The paper's recipe in stock ANTsPy calls beside ours, with the same heads and CPUs."""
    bids, name = real_data() / "clinical", "sub-01/ses-1/anat/sub-01_ses-1_"
    pair = ("--participant-label", "01", "--session-label", "1")
    ours = extracting(bids, out / "ours", *pair, "--atlas", ours_atlas)
    stock = measure(*peer(None, "stock_ants"), atlas, out, bids / f"{name}T1w.nii.gz", bids / f"{name}T2w.nii.gz")
    print(f"\nA real pair, atlas {atlas.name}: {stock.seconds / ours.seconds:.0f} times faster (target {target})")
    for tool, cost, mask in (("brainrisk", ours, f"ours/{name}{BRAIN}"), ("stock ANTsPy", stock, BRAIN)):
        print(f"  {tool}: {cost}, Dice {_clinical_dice(name, out / mask):.3f}")


def _clinical_dice(name: str, mask: Path) -> float:
    """The reference stops at the T1w's field of view."""
    found, reference = read_mask(mask), read_mask(real_data() / "reference/clinical" / (name + BRAIN))
    seen = field_of_view(read_image(real_data() / "clinical" / (name + "T1w.nii.gz")), found).data
    return dice(found.data & seen, reference.data & seen)


if __name__ == "__main__":
    run_parts(__doc__, clinical, four_slices, robustness, three_heads, twelve_heads)
