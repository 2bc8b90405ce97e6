"""How often the swelling checks are wrong: `python -m benchmarks.swelling_checks [PART...]`."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.artefacts import ARTEFACTS
from benchmarks.datasets import new_dataset
from benchmarks.hard_scans import OTHER_FAULTS, WRONG_HEADERS, Session, broken_session, usable_session
from benchmarks.processes import brainrisk, real_data, run_parts
from bidsapp.datasets.nifti import read_mask, write_image
from bidsapp.imaging.grids import resample_mask
from bidsapp.learning.metrics import dice
from tests.support import read_metrics

# No constant was chosen on this seed.
SEED = 8803
# How many usable sessions come from each source.
SOURCES = {"ixi": 40, "clinical": 40, "adult": 40, "child": 70, "newborn": 20}
BROKEN_REPEATS = 3


def usable(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    sessions = (
        usable_session(real_data(), source, rng) for source, count in SOURCES.items() for _ in range(count)
    )
    table = _analyse(folder, sessions)
    by_source = table.groupby(table["kind"].str.split().str[0])
    shown = by_source["qc"].value_counts().unstack(fill_value=0)
    shown = shown.join(by_source["dice"].agg(["median", "min"]).round(3).add_prefix("Dice "))
    shares = table["qc"].value_counts(normalize=True)
    print(f"\nUsable scans of poor quality\n{shown.to_string()}")
    print(f"  refused {shares.get('fail', 0):.1%}, warned {shares.get('warn', 0):.1%}; targets: 2% and 10%")
    notes = table.loc[table["qc"] != "pass", "qc_notes"].str.split("; ").explode()
    for note, count in Counter(re.sub(r"[\d.]*\d(?!w)", "N", each) for each in notes).most_common():
        print(f"  {count} × {note}")


def broken(folder: Path) -> None:
    rng = np.random.default_rng(SEED + 3)
    plans = product([*WRONG_HEADERS, *OTHER_FAULTS], SOURCES, range(BROKEN_REPEATS))
    table = _analyse(folder, (broken_session(real_data(), source, fault, rng) for fault, source, _ in plans))
    shown = table.groupby(table["kind"].str.split(":").str[0])["qc"].value_counts().unstack(fill_value=0)
    print(f"\nBroken scans; target: all fail\n{shown.to_string()}")


def artefacts(folder: Path) -> None:
    rng = np.random.default_rng(SEED + 2)

    def spoiled(name: str, source: str) -> Session:
        session = next(
            s for _ in range(99) if (s := usable_session(real_data(), source, rng)).kind.endswith("whole")
        )
        contrast, scan = next(iter(session.scans.items()))
        return Session(name, {contrast: ARTEFACTS[name](scan, rng)}, session.brain)

    plans = product(ARTEFACTS, ("ixi", "clinical", "child"), range(3))
    table = _analyse(folder, (spoiled(name, source) for name, source, _ in plans))
    table["named"] = [kind in str(notes) for kind, notes in zip(table["kind"], table["qc_notes"], strict=True)]
    table["flagged"] = table["qc"] != "pass"
    print(f"\nScans with an artefact, 9 of each\n{table.groupby('kind')[['named', 'flagged']].sum().to_string()}")


def _analyse(folder: Path, sessions: Iterable[Session]) -> pd.DataFrame:
    """The metrics, with each session's `kind` and the `dice` of its brain mask."""
    kinds = {}
    for number, session in enumerate(sessions):
        label = f"sub-{number:03d}"
        kinds[label] = session.kind
        for contrast, scan in session.scans.items():
            write_image(new_dataset(folder) / f"{label}/anat/{label}_{contrast}.nii.gz", scan)
        write_image(
            folder / f"truth/{label}.nii.gz", resample_mask(session.brain, next(iter(session.scans.values())))
        )
    brainrisk(folder / "bids", folder / "out", "participant")

    def overlap(label: str) -> float:
        path = folder / f"out/{label}/anat/{label}_desc-brain_mask.nii.gz"
        return dice(read_mask(path).data, read_mask(folder / f"truth/{label}.nii.gz").data) if path.exists() else 0

    table = read_metrics(folder / "out")
    return table.assign(kind=table["participant_id"].map(kinds), dice=table["participant_id"].map(overlap))


if __name__ == "__main__":
    run_parts(__doc__, usable, broken, artefacts)
