"""`brainrisk-slurm`: run a cohort as a Slurm job array."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import bidsapp
from bidsapp.cli.analysis import build_parser
from bidsapp.cli.command import Parser, execute
from bidsapp.errors import BrainriskError, UsageError
from bidsapp.runner.slurm import MAX_TASKS, Submission, in_container, submission_script
from bidsapp.workflows.options import PATHS_OR_NAMES, flag_name


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="brainrisk-slurm",
        usage="brainrisk-slurm [options] [sbatch options] -- BIDS_DIR OUT_DIR [brainrisk options]",
        description="Submit the unfinished participants as a job array, and the group step after them. "
        "Any other option before -- goes to sbatch, such as --partition=short --mem=4G.",
    )
    parser.add_argument(
        "--image", type=Path, metavar="SIF", help="run this Apptainer image, not the installed package"
    )
    parser.add_argument(
        "--runtime", choices=["apptainer", "singularity"], default="apptainer", help="of the image"
    )
    parser.add_argument("--max-running", type=int, metavar="N", help="tasks at once")
    parser.add_argument(
        "--max-array-size",
        type=int,
        default=MAX_TASKS,
        metavar="N",
        help="the most tasks that your site allows in an array; past it, a task takes several participants "
        "(default: %(default)s)",
    )
    parser.add_argument("--no-group", action="store_true", help="submit only the participants")
    parser.add_argument("--dry-run", action="store_true", help="print the script; run it with bash to submit")
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    return execute(parser, partial(_submit, words[split + 1 :]), words[:split], unknown="sbatch_options")


def _submit(analysis_words: Sequence[str], arguments: argparse.Namespace) -> int:
    if len(analysis_words) < 2:
        raise UsageError("end with -- BIDS_DIR OUT_DIR; see brainrisk-slurm --help")
    for name in ("max_running", "max_array_size"):
        if (limit := getattr(arguments, name)) is not None and limit < 1:
            raise UsageError(f"{flag_name(name)} is {limit}; it must be at least 1")
    bids_dir, out_dir, *flags = analysis_words
    level = [] if flags[:1] == ["participant"] else ["participant"]
    given = {
        name: _absolute(name, value)
        for name, value in vars(build_parser().parse_args([bids_dir, out_dir, *level, *flags])).items()
    }
    is_dry = given.pop("dry_run", False) or arguments.dry_run
    submission = _submission(given, arguments)
    script = submission_script(submission)
    if is_dry:
        print(script, end="")
        return 0
    if not shutil.which("sbatch"):
        raise UsageError("sbatch is not on PATH; inside a container, use --dry-run and run its script on the host")
    if subprocess.run(["bash"], input=script, text=True, check=False).returncode:
        raise BrainriskError("the submission failed; the line above says why")
    return 0


def _submission(given: dict[str, Any], arguments: argparse.Namespace) -> Submission:
    planned = bidsapp.run(**given, dry_run=True)
    folders = [given["bids_dir"], given["out_dir"]]
    options = {
        name: value for name, value in given.items() if name not in ("bids_dir", "out_dir", "level", "nprocs")
    }
    options["workflow"] = planned.workflow
    start = [sys.executable, "-m", "bidsapp.cli"]
    if arguments.image:
        values = [each for value in given.values() for each in (value if isinstance(value, list) else [value])]
        outputs = [given[name] for name in ("out_dir", "work_dir") if name in given]
        start = in_container(
            arguments.runtime, arguments.image.resolve(), [v for v in values if isinstance(v, Path)], outputs
        )
    start += map(str, folders)
    own = {name: value for name, value in options.items() if name != "participant_label"}
    return Submission(
        given["out_dir"],
        planned.unfinished,
        [*start, "participant", *_flags(own)],
        None if arguments.no_group else [*start, "group", *_flags(options | {"overwrite": True})],
        [*([f"--cpus-per-task={given['nprocs']}"] if "nprocs" in given else []), *arguments.sbatch_options],
        arguments.max_running,
        arguments.max_array_size,
        given.get("work_dir"),
    )


def _absolute(name: str, value: Any) -> Any:
    """Jobs start in another folder."""
    if isinstance(value, list):
        return [_absolute(name, each) for each in value]
    is_path = isinstance(value, Path) or (name in PATHS_OR_NAMES and Path(value).exists())
    return Path(value).resolve() if is_path else value


def _flags(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        values = value if isinstance(value, list) else [value]
        words += [flag_name(name) if each is True else f"{flag_name(name)}={each}" for each in values]
    return words
