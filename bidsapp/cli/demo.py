"""`brainrisk-demo`: simulate a cohort, extract, train, and predict on new cases."""

import argparse
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import bidsapp
from bidsapp.cli.analysis import print_summary
from bidsapp.cli.command import Parser, execute
from bidsapp.errors import UsageError
from bidsapp.workflows import NAMES

NEW_CASES = 2
MIN_SUBJECTS = 4


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="brainrisk-demo", description="Simulate a cohort, train a model and predict on new cases."
    )
    parser.add_argument("out_dir", metavar="OUT_DIR", type=Path, help="where the cohort and its results go")
    parser.add_argument("--workflow", choices=NAMES, default=NAMES[0], help="default: %(default)s")
    parser.add_argument("--subjects", type=int, metavar="N", help="the size of the training cohort")
    parser.add_argument("--nprocs", type=int, metavar="N", help="the whole CPU budget")
    parser.add_argument(
        "--random-seed", type=int, default=0, metavar="N", help="another seed gives another cohort"
    )
    return execute(parser, _demonstrate, argv)


def _demonstrate(arguments: argparse.Namespace) -> int:
    from bidsapp.runner.workers import available_cpus, worker_map
    from bidsapp.simulation.cohort import simulator

    workflow, seed = arguments.workflow, arguments.random_seed
    count = simulator(workflow).DEMO_SUBJECTS if arguments.subjects is None else arguments.subjects
    cpus = available_cpus() if arguments.nprocs is None else arguments.nprocs
    if count < MIN_SUBJECTS or cpus < 1 or seed < 0:
        raise UsageError(f"--subjects must be at least {MIN_SUBJECTS}, --nprocs 1 and --random-seed 0")
    folder = arguments.out_dir / workflow
    cohort, new = folder / "cohort", folder / "new-cases"
    options = {"workflow": workflow, "nprocs": cpus, "overwrite": True}  # another seed gives other scans

    print(f"1/4 Simulating {count} training cases and {NEW_CASES} new ones", flush=True)
    _simulate(cohort, workflow, count, 2 * seed, "", worker_map(cpus, "simulation"))
    _simulate(new, workflow, NEW_CASES, 2 * seed + 1, "new", worker_map(cpus, "simulation"))
    print("2/4 Measuring the training cases", flush=True)
    measured = bidsapp.run(cohort, folder / "cohort-results", "participant", **options)
    print("3/4 Training and validating", flush=True)
    trained = bidsapp.run(cohort, folder / "cohort-results", "group", **options)
    print_summary(trained)
    print("4/4 Predicting on the new cases", flush=True)
    model = trained.models[0] if trained.models else None
    predicted = bidsapp.run(new, folder / "new-results", "participant", model=model, **options)
    print_summary(predicted)
    print("All of this is simulated: it shows how brainrisk works, not how well.")
    return max(measured.exit_code, predicted.exit_code)


def _simulate(
    root: Path, workflow: str, count: int, seed: int, prefix: str, map: Callable[..., Iterable[Any]]
) -> None:
    from bidsapp.datasets.index import SIMULATOR, made_by
    from bidsapp.simulation.cohort import write_cohort

    if made_by(root, SIMULATOR):
        shutil.rmtree(root)
    elif root.exists() and any(root.iterdir()):
        raise UsageError(f"{root}: holds files that the demo did not make; choose another OUT_DIR")
    write_cohort(root, workflow, count, seed, prefix, map)
