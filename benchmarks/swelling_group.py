"""The swelling models and further biomarkers against their targets: `python -m benchmarks.swelling_group`."""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import spoiling
from benchmarks.processes import brainrisk, real_data
from bidsapp.datasets.nifti import read_image, read_mask, write_image
from bidsapp.imaging.image import Image
from bidsapp.learning.metrics import Estimate
from bidsapp.simulation import swelling as simulator
from bidsapp.simulation.cohort import write_cohort
from bidsapp.workflows.swelling import BIOMARKERS, SCORE
from bidsapp.workflows.swelling.grading import BASELINE, grades_out_of_sample, score_grades
from bidsapp.workflows.swelling.models import Design, fit_and_validate
from bidsapp.workflows.swelling.predict import apply_predictor
from bidsapp.workflows.swelling.settings import Outcome
from bidsapp.workflows.swelling.train import PAPER_CUT_OFFS, PAPER_FEATURES
from tests.support import read_metrics

SEED = 4107
CHILDREN, SHUFFLES, COHORTS = 24, 60, 200
FEATURES = list(PAPER_FEATURES)
SHOWN = [name for name in BIOMARKERS if name != "hessian_median"]


def scans(folder: Path) -> None:
    write_cohort(folder / "bids", "swelling", CHILDREN, SEED)
    for level in ("participant", "group"):
        brainrisk(folder / "bids", folder / "out", level)
    tables = {
        name: pd.read_csv(folder / f"out/group/swelling/{name}.tsv", sep="\t")
        for name in ("performance", "metrics", "predictions")
    }
    figures = tables["performance"].set_index(["model", "metric"])
    shown = {key: "{:.2f} ({:.2f} to {:.2f})".format(*row) for key, row in figures.iterrows()}
    errors = shown["ordinal", "mae"], shown[BASELINE, "mae"]
    page = (folder / "out/group_swelling.html").read_text()
    print(f"\n{CHILDREN} simulated children, from scans to report")
    print("  ordinal error {}; target: below the median guess's {}".format(*errors))
    print(f"  the report shows both: {all(each in page for each in errors)}; target: True")
    kappas = (shown[name, "weighted_kappa_raters"] for name in ("ordinal", "raters"))
    print("  kappa with single raters {}; the raters' with each other {}".format(*kappas))
    print(f"  AUC: logistic {shown['selected', 'auc']}, ordinal {shown['ordinal', 'auc']}")
    _shuffled(tables["metrics"].merge(tables["predictions"][["participant_id", SCORE]]))


def tables(folder: Path) -> None:
    """Biomarkers and scores from a known proportional-odds model."""
    random = np.random.default_rng(SEED)
    print(f"\n{COHORTS} made-up tables of each size; 95% intervals on the probabilities of 50 new children")
    for count, strength in ((24, 1.5), (24, 4), (95, 1.5), (95, 4), (400, 4)):
        covered: dict[str, list[float]] = {"logistic": [], "ordinal": []}
        for _ in range(COHORTS):
            (cases, _), (new, truth) = _made_up(count, strength, random), _made_up(50, strength, random)
            observed = cases[SCORE].to_numpy() >= 7
            design = Design(cases, Outcome(severe_score=7), observed, np.arange(count), [], [])
            for learner, shares in covered.items() if 0 < observed.sum() < count else ():
                predictor = fit_and_validate(design, learner, "all", FEATURES).predictor
                _, low, high, _ = apply_predictor(predictor, new[FEATURES].to_numpy()).T
                shares.append(np.mean((low <= truth) & (truth <= high)))
        shares = ", ".join(f"{learner} {np.mean(each):.1%}" for learner, each in covered.items())
        print(f"  {count} children, {strength} log odds per SD: coverage {shares}; target: 92% to 99%")
    gains = [_grade_gain(_made_up(95, 1.5, random)[0]).value for _ in range(40)]
    print(f"  ordinal error below the median guess's in {np.sum(np.array(gains) > 0)} of 40 tables of 95")
    print("\nA made-up table of 95")
    _shuffled(_made_up(95, 4, random)[0])


def biomarkers(folder: Path) -> None:
    clinical, root = real_data() / "clinical", folder / "bids"
    for label, session in (("01", "1"), ("04", "1")):
        _write_changed_pairs(root, label, session)
    _write_pair(root, "01visit2", *_real_pair("01", "2"))
    planted_ml = [_write_child(root, number, swelling) for number, swelling in enumerate((0.2, 0.6, 0.95))]
    shutil.copy(clinical / "dataset_description.json", root)
    brainrisk(root, folder / "out", "participant")
    table = read_metrics(folder / "out").set_index("participant_id")[SHOWN].astype(float)
    print(f"\nReal pairs (01, 04), changed by us, and simulated children (s0 to s2)\n{table.round(3).to_string()}")
    print(f"  the simulated children's true CSF: {np.round(planted_ml)} mL; `flat` has no grey-to-white contrast")


def _shuffled(cases: pd.DataFrame) -> None:
    random, aucs, gains = np.random.default_rng(SEED), [], []
    plans = [*((cut_off, "logistic") for cut_off in PAPER_CUT_OFFS), (7, "ordinal")]
    for _ in range(SHUFFLES):
        shuffled = cases.assign(**{SCORE: random.permutation(cases[SCORE])})
        designs = {cut_off: _design(shuffled, cut_off) for cut_off in PAPER_CUT_OFFS}
        models = [
            fit_and_validate(designs[cut_off], learner, kind, names)
            for cut_off, learner in plans
            for kind, names in {"all": FEATURES, "sulcal": ["sulcal_index"]}.items()
        ]
        aucs.append({each.name: each.performance["auc"].value for each in models})
        gains.append(_grade_gain(shuffled).ci_low > 0)
    for name, mean in pd.DataFrame(aucs).mean().items():
        print(f"  {name}: mean AUC {mean:.2f} over {SHUFFLES} shuffles of the scores; target: near 0.5")
    print(f"  called better than the median guess in {np.mean(gains):.0%} of those; target: at most 5%")


def _design(cases: pd.DataFrame, cut_off: float) -> Design:
    return replace(Design.of(cases, Outcome(severe_score=cut_off), None, 0), repeats=[])


def _grade_gain(cases: pd.DataFrame) -> Estimate:
    return score_grades(cases, grades_out_of_sample(_design(cases, 7), FEATURES), 0)["ordinal"]["mae_gain"]


def _made_up(count: int, strength: float, random: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """With correlated biomarkers, and each child's true probability of a score of 7 or more."""
    values = 0.8 * random.normal(size=(count, 1)) + 0.6 * random.normal(size=(count, len(FEATURES)))
    latent = strength * values @ [0.4, 0, -0.1, 0.8]
    cut_points = np.hypot(strength, 1.8) * np.array([-1.5, -1, -0.5, 0.1, 0.3, 1.1])
    scores = np.array([3, 4, 5, 6, 6.5, 7, 8])[np.digitize(latent + random.logistic(size=count), cut_points)]
    cases = pd.DataFrame(values, columns=FEATURES).assign(participant_id=np.arange(count), **{SCORE: scores})
    return cases, expit(latent - cut_points[4])


def _real_pair(label: str, session: str) -> list[Image]:
    start = f"clinical/sub-{label}/ses-{session}/anat/sub-{label}_ses-{session}"
    return [read_image(real_data() / f"{start}_{contrast}.nii.gz") for contrast in ("T1w", "T2w")]


def _write_changed_pairs(root: Path, label: str, session: str) -> None:
    t1w, t2w = _real_pair(label, session)
    brain = read_mask(
        next(real_data().glob(f"reference/clinical/sub-{label}/ses-{session}/anat/*brain_mask.nii.gz"))
    )
    pairs = {
        "base": (t1w, t2w),
        "gain": (t1w.with_data(t1w.data * 10), t2w.with_data(t2w.data * 0.1)),
        "thick": (spoiling.thickened(t1w), spoiling.thickened(t2w)),
        "noise": (t1w, spoiling.noisy(t2w, brain, 0.1)),
        "fluid50": (t1w, spoiling.dimmed(t2w, brain, 0.5)),
        "fluid00": (t1w, spoiling.dimmed(t2w, brain, 1)),
        "contrast50": (t1w, _flattened(t2w, brain, 0.5)),
    }
    for name, pair in pairs.items():
        _write_pair(root, label + name, *pair)


def _write_child(root: Path, number: int, swelling: float) -> float:
    """Returns the true CSF volume in mL."""
    random = np.random.default_rng([SEED, number])
    paints = {"fluid": (1, 0, 0), "scalp": (0, 0, 0), "flat": (simulator.TISSUE_LEVELS["T2w"][0], 1, 1)}
    with patch.dict(simulator.TISSUE_LEVELS, paints):
        head = simulator.grow_child(swelling, random).contrasts
    # Slices half a thickness from the first scan's.
    usual, shifted = simulator.Protocol(), simulator.Protocol(span_mm=120)
    pairs = {"base": ("T2w", usual), "rescan": ("T2w", shifted)} | ({} if number else {"flat": ("flat", usual)})
    for name, (t2w, protocol) in pairs.items():
        _write_pair(root, f"s{number}{name}", *(simulator.scan(head[c], protocol, random) for c in ("T1w", t2w)))
    return float((head["fluid"].data - head["scalp"].data).sum()) * head["fluid"].voxel_ml


def _flattened(t2w: Image, brain: Image, share: float) -> Image:
    """White matter brightened by that share of the way to grey matter, as oedema does."""
    grey = spoiling.GREY_OVER_MEDIAN * np.median(t2w.data[brain.data])
    return t2w.with_data(
        t2w.data + share * (grey - t2w.data) * (brain.data & (abs(t2w.data / grey - 0.75) < 0.25))
    )


def _write_pair(root: Path, label: str, t1w: Image, t2w: Image) -> None:
    for contrast, scan in {"T1w": t1w, "T2w": t2w}.items():
        write_image(root / f"sub-{label}/anat/sub-{label}_{contrast}.nii.gz", scan)


def main() -> None:
    parts = {part.__name__: part for part in (scans, tables, biomarkers)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
