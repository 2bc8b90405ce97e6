"""The stroke group step on simulated patients: `python -m benchmarks.stroke_group [PART...] [--seed N]`."""

import argparse
import gzip
import sys
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.processes import Cost, brainrisk, measure, peer, predicting
from bidsapp.datasets.hashes import hash_file
from bidsapp.datasets.nifti import read_mask, write_image
from bidsapp.datasets.tables import write_table
from bidsapp.fate.contest import Contest, Entrant
from bidsapp.fate.forecast import forecast
from bidsapp.fate.sample import fit_boosting
from bidsapp.imaging.image import voxel_map
from bidsapp.learning.effects import Outcomes, treatment_effect
from bidsapp.learning.metrics import dice, proportion
from bidsapp.runner.store import Manifest, Store
from bidsapp.simulation.cohort import write_cohort
from bidsapp.simulation.stroke import truth_path, write_participant
from bidsapp.workflows.stroke import FEATURES, StrokeOptions
from bidsapp.workflows.stroke.patients import Patient

UNTREATED, TREATED, USUAL, LARGE = 32, 12, 16, 160
SAVED_SHARE = 0.7
NULL_ARM = 6


@dataclass
class Bench:
    folder: Path
    seed: int
    nprocs: int

    def __post_init__(self) -> None:
        self.bids, self.out = self.folder / "bids", self.folder / "out"
        labels = [f"{number + 1:02d}" for number in range(UNTREATED + TREATED)]
        if not self.out.exists():
            write_cohort(self.bids, "stroke", 0, self.seed)
            with ProcessPoolExecutor(self.nprocs) as pool:
                write_table(
                    self.bids / "participants.tsv", pool.map(partial(simulate, self.bids, self.seed), labels)
                )
            brainrisk(self.bids, self.out, "participant", f"--nprocs={self.nprocs}")
        verdicts = [
            pd.read_csv(next(self.out.glob(f"sub-{each}/*/*_metrics.tsv")), sep="\t").qc[0] for each in labels
        ]
        passed = [label for label, qc in zip(labels, verdicts, strict=True) if qc != "fail"]
        print(f"simulated: {len(labels) - len(passed)} of {len(labels)} patients failed their checks (target 0)")
        self.untreated = [label for label in passed if int(label) <= UNTREATED]
        self.treated, self.usual = passed[len(self.untreated) :], self.untreated[:USUAL]

    def run(self, level: str, labels: list[str], *words: object) -> Cost:
        cost = brainrisk(
            self.bids, self.out, level, f"--nprocs={self.nprocs}", *words, "--participant-label", *labels
        )
        if cost.exit_code:
            sys.exit(f"{level} {' '.join(map(str, words))} failed with exit code {cost.exit_code}")
        return cost

    def train(self, name: str, labels: list[str], *words: object) -> Cost:
        return self.run("group", labels, "--overwrite", f"--model-name={name}", *words)

    def table(self, name: str, table: str) -> pd.DataFrame:
        return pd.read_csv(self.out / f"group/stroke/{name}/{table}.tsv", sep="\t")

    def performance(self, name: str) -> pd.DataFrame:
        return self.table(name, "performance").pivot(index="model", columns="metric", values="value")

    def mask(self, label: str, name: str) -> Path:
        return next((self.out / f"sub-{label}").rglob(f"*_{name}_mask.nii.gz"))

    @cached_property
    def usual_cost(self) -> Cost:
        return self.train("usual", self.usual)

    @property
    def usual_model(self) -> Path:
        assert self.usual_cost
        return self.out / "group/stroke/usual/model.json"


def main() -> None:
    # `shuffled` rewrites outlines, so it comes last.
    usual = [extraction, speed, accuracy, treatment, scale, plain_loop, shuffled]
    parts = {part.__name__: part for part in (null, *usual)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"from {', '.join(parts)} (default: all but null)"
    )
    parser.add_argument("--seed", type=int, default=2009)
    parser.add_argument("--nprocs", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="keep the cohort here, or take it from here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(arguments.folder or Path(name), arguments.seed, arguments.nprocs)
        for part in [parts[name] for name in arguments.parts] or usual:
            part(bench)
            sys.stdout.flush()


def simulate(bids: Path, seed: int, label: str) -> dict[str, object]:
    number, is_treated = int(label) - 1, int(label) > UNTREATED
    cells = write_participant(bids, label, number, np.random.default_rng([seed, number]), SAVED_SHARE * is_treated)
    return {"participant_id": f"sub-{label}", "recanalised": "yes" if is_treated else "no", **cells}


def extraction(bench: Bench) -> None:
    for name in ("core", "hypoperfusion", "final"):
        pairs = [
            (bench.mask(each, f"label-{name}"), truth_path(bench.bids, each, name)) for each in bench.untreated
        ]
        overlaps = [dice(*(read_mask(path).data for path in pair)) for pair in pairs]
        print(f"simulated, {name}: Dice median {np.median(overlaps):.3f}, worst {min(overlaps):.3f} (target 0.85)")


def speed(bench: Bench) -> None:
    print(f"the group step on {USUAL}: {bench.usual_cost} (target 20 s)")
    cost = predicting(bench.bids, bench.out, bench.usual_model, "--participant-label", bench.untreated[-1])
    print(f"predicting with a new model, report included: {cost} (target 3 s)")


def plain_loop(bench: Bench) -> None:
    cost = measure(*peer(None, "sklearn_sweep"), bench.out, *bench.usual)
    verdict = "FAILED" if cost.exit_code else f"{cost.seconds / bench.usual_cost.seconds:.1f} times ours"
    print(f"the paper's nested sweep in plain scikit-learn: {cost}; {verdict} (target 5)")


def accuracy(bench: Bench) -> None:
    bench.train("all", bench.untreated)
    bench.run("group", bench.untreated[USUAL:], "--model", bench.usual_model)
    for name, title in (("usual", f"{USUAL} patients"), ("all", f"{len(bench.untreated)} patients")):
        overlap = bench.performance(name)["dice"]
        for other, target in (("paper", 0.03), ("logistic", 0.03), ("thresholds", 0.08)):
            gain = overlap["boosting"] - overlap[other]
            print(
                f"{title}: boosting's Dice {overlap['boosting']:.3f} is {gain:+.3f} on {other} (target {target})"
            )
        show_volumes(bench, name, title)
    show_volumes(bench, "validation", f"the model of {USUAL} on {len(bench.untreated) - USUAL} others")


def show_volumes(bench: Bench, name: str, title: str) -> None:
    figures, covered = bench.performance(name), bench.table(name, "predictions")["interval_coverage"]
    own, paper = figures.loc["selected"], figures.loc["paper"]
    print(
        f"{title}: volume bias {own.volume_error_percent:+.1f}% (target ±10; "
        f"the paper's {paper.volume_error_percent:+.0f}), "
        f"{covered.sum():.0f} of {len(covered)} inside their interval (target 85-95%), "
        f"Brier {own.brier:.4f} (the paper's {paper.brier:.4f}), "
        f"Dice {own.dice:.3f} (the paper's {paper.dice:.3f})"
    )


def treatment(bench: Bench) -> None:
    everyone = [*bench.untreated[:TREATED], *bench.treated]
    bench.train("arms", everyone, "--arm-column=recanalised", "--control-arm=no")
    truth = pd.read_csv(bench.bids / "participants.tsv", sep="\t")
    truth = truth[truth.participant_id.str.removeprefix("sub-").isin(bench.treated)]
    planted_ml = (truth.true_core_ml - truth.true_final_ml).mean() * SAVED_SHARE / (1 - SAVED_SHARE)
    row = bench.table("arms", "arms").query("measure == 'volume'").iloc[-1]
    print(
        f"{row.n} treated against {TREATED} controls: effect {row.effect:+.1f} mL "
        f"({row.ci_low:+.1f} to {row.ci_high:+.1f}) (target: holds the planted {planted_ml:+.1f}, and not 0)"
    )
    for name, words in (("without", []), ("with", ["--covariates=recanalised"])):
        bench.train(name, everyone, *words)
        rows = bench.table(name, "predictions")
        print(
            f"the same {len(rows)} {name} the covariate: Dice {rows.dice.median():.3f}, median absolute error "
            f"{rows.volume_error_ml.abs().median():.1f} mL, "
            f"{rows.interval_coverage.sum():.0f} inside their interval"
        )


def null(bench: Bench, trials: int = 100) -> None:
    """Untreated patients are dealt into two arms again and again, and boosting is trained anew each time."""
    stores = [Store(bench.out, "stroke", f"sub-{label}") for label in bench.untreated]
    results = [
        s.results(s.load(case, "extract"), s.load(case, "outcome"))[0] for s in stores for case in s.cases()
    ]
    random, rejected = np.random.default_rng(bench.seed), 0
    with threadpool_limits(1):
        samples = [Patient.draw(result, list(FEATURES), StrokeOptions()).sample for result in results]
        for _ in range(trials):
            effect = null_effect([samples[each] for each in random.permutation(len(samples))[: 2 * NULL_ARM]])
            rejected += effect.p < 0.05
    rate = proportion(rejected, trials)
    print(
        f"no effect, {NULL_ARM} in each arm: rejected in {rejected} of {trials} trials "
        f"({rate.ci_low:.0%} to {rate.ci_high:.0%}) (target about 5%)"
    )


def null_effect(samples: list):
    names, controls = list(samples[0].columns), tuple(range(NULL_ARM))
    entrant = Entrant(names, lambda training, _: fit_boosting([samples[each] for each in training], names, 0))
    contest, volumes = Contest({"boosting": entrant}, samples, [(each,) for each in controls]), []
    for number, sample in enumerate(samples):
        predictor = contest.verdict(tuple(each for each in controls if each != number)).predictors["boosting"]
        risks = forecast(predictor, sample.columns, {}, 1).risks
        volumes.append((sample.infarcted @ sample.volumes, risks @ sample.volumes))
    return treatment_effect(*(Outcomes(*np.transpose(arm)) for arm in (volumes[NULL_ARM:], volumes[:NULL_ARM])))


def scale(bench: Bench) -> None:
    labels = [f"c{number}" for number in range(LARGE)]
    for number, label in enumerate(labels):
        copy_patient(bench, f"sub-{bench.untreated[number % len(bench.untreated)]}", f"sub-{label}")
    cost = bench.train("large", labels)
    assert len(bench.table("large", "predictions")) == LARGE
    times = cost.seconds / bench.usual_cost.seconds
    print(f"the group step on {LARGE}: {cost}, {times:.1f} times that on {USUAL} (target 4 GB, 15 times)")


def copy_patient(bench: Bench, old: str, new: str) -> None:
    """Link the files, but give each raw scan a hash of its own, since `group` leaves out identical ones.

    The manifests must name those hashes, and the key that the features have under the new label.
    """

    def renamed(path: Path) -> Path:
        target = bench.folder / str(path.relative_to(bench.folder)).replace(old, new)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        return target

    hashes, empty_member = {}, gzip.compress(b"", mtime=zlib.crc32(new.encode()))
    for path in [*bench.folder.glob(f"*/{old}/ses-*/*/*"), *bench.bids.glob(f"derivatives/*/{old}/*/*/*")]:
        target = renamed(path)
        if path.is_relative_to(bench.bids / old) and path.suffix == ".gz":
            target.write_bytes(path.read_bytes() + empty_member)
            hashes[hash_file(path)] = hash_file(target)
        else:
            target.hardlink_to(path)
    keys = {}
    for stage in ("extract", "outcome"):
        (path,) = (bench.out / old / "manifests").glob(f"*-{stage}.json")
        before, after = (Manifest.model_validate_json(path.read_text().replace(old, each)) for each in (old, new))
        after.recipe.inputs = {uri: hashes.get(digest, digest) for uri, digest in after.recipe.inputs.items()}
        after.recipe.upstream = [keys[each] for each in after.recipe.upstream]
        keys[before.recipe.key] = after.recipe.key
        renamed(path).write_text(after.model_dump_json())


def shuffled(bench: Bench) -> None:
    labels, random = bench.untreated[-8:], np.random.default_rng(bench.seed)
    for label in labels:
        brain, final = (read_mask(bench.mask(label, name)) for name in ("desc-brain", "label-final"))
        (outline,) = (bench.bids / f"derivatives/outlines/sub-{label}").rglob("*.nii.gz")
        write_image(outline, voxel_map(random.permutation(final.data[brain.data]), brain))
    bench.train("shuffled", labels)
    aucs = bench.performance("shuffled")["auc"].dropna()
    print(f"shuffled outcomes: the {len(aucs)} models' AUCs are {aucs.min():.3f} to {aucs.max():.3f} (target 0.5)")


if __name__ == "__main__":
    main()
