"""`brainrisk-import`: put one person's scans into a dataset, with no knowledge of BIDS."""

import argparse
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from bidsapp.cli.command import Parser, execute
from bidsapp.datasets.scan_kinds import KINDS
from bidsapp.datasets.tables import CAPPED_AGE, column_name
from bidsapp.errors import UsageError
from bidsapp.workflows.options import flag_name

AGE_RANGE_YEARS = (0, 130)
SCORE_RANGE = (1, 8)
# After a sign, only a function call or a link to a program does anything.
FORMULA = re.compile(r"=|[-+@].*[(|]")
# Flags that fill the table column of their own name.
SESSION_COLUMNS = ("age", "bv_score", "minutes_after_onset", "acq_time")
# Flags that fill a sidecar: the kind of scan, and the BIDS field.
SIDECAR_FLAGS = {
    "repetition_time": ("dsc", "RepetitionTime"),
    "echo_time": ("dsc", "EchoTime"),
    "asl_type": ("asl", "ArterialSpinLabelingType"),
    "field_strength": ("asl", "MagneticFieldStrength"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="brainrisk-import", description="Put one person's scans into a BIDS dataset.")
    parser.add_argument("bids_dir", metavar="BIDS_DIR", type=Path, help="the dataset; it is made if it is new")
    parser.add_argument("--participant", required=True, metavar="ID", help="letters and digits; not a name")
    parser.add_argument("--session", metavar="ID", help="for someone who is scanned more than once")
    parser.add_argument("--overwrite", action="store_true", help="replace scans and cells that are already there")
    scans = parser.add_argument_group("scans, each a NIfTI file or a folder with one DICOM series")
    for kind, entry in KINDS.items():
        scans.add_argument(flag_name(kind), type=Path, metavar="PATH", help=entry.description)
    facts = parser.add_argument_group("facts that the scans do not hold")
    facts.add_argument("--age", type=_age, metavar="N", help="in years, or 89+")
    facts.add_argument("--bv-score", type=_score, metavar="N", help="the radiologist's brain volume score")
    facts.add_argument("--minutes-after-onset", type=_number, metavar="N", help="of the stroke or occlusion")
    facts.add_argument("--species", type=_text, metavar="NAME", help="rat or mouse, for the rodent workflow")
    facts.add_argument(
        "--acq-time", type=_time, metavar="TIME", help="as 2020-01-31T14:05; it orders the sessions"
    )
    facts.add_argument(
        "--column",
        type=_cell,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="other cells of participants.tsv, such as a model's covariates",
    )
    facts.add_argument("--repetition-time", type=float, metavar="SECONDS", help="of the DSC series")
    facts.add_argument("--echo-time", type=float, metavar="SECONDS", help="of the DSC series")
    facts.add_argument("--asl-type", choices=["CASL", "PCASL", "PASL"], help="how the ASL series was labelled")
    facts.add_argument("--asl-order", choices=["control-first", "label-first"], help="of its alternating images")
    facts.add_argument("--field-strength", type=float, metavar="TESLA", help="of the ASL series' scanner")
    return execute(parser, _import, argv)


def print_moves(set_aside: Mapping[Path, Path]) -> None:
    for path, copy in set_aside.items():
        print(f"Moved {path} to {copy}")


def _number(text: str, low: float = -math.inf, high: float = math.inf) -> str:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    if not low <= value <= high:
        raise argparse.ArgumentTypeError(f"{text} is outside {low:g} to {high:g}")
    return f"{value:.7g}"


def _age(text: str) -> str:
    return text if CAPPED_AGE.fullmatch(text) else _number(text, *AGE_RANGE_YEARS)


def _score(text: str) -> str:
    return _number(text, *SCORE_RANGE)


def _text(text: str) -> str:
    """Return a cell as it was typed, on one line, so that `+/+` matches the table's other rows."""
    cell = " ".join(text.split())
    if FORMULA.match(cell):
        raise argparse.ArgumentTypeError(f"a spreadsheet would run {cell!r} as a formula")
    return cell or "n/a"


def _time(text: str) -> str:
    try:
        return datetime.fromisoformat(text).isoformat()
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"write {text!r} as 2020-01-31T14:05") from error


def _cell(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign or column_name(name) in ("", "participant_id"):
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=VALUE, such as treated=yes")
    return column_name(name), _text(value)


def _import(arguments: argparse.Namespace) -> int:
    from bidsapp.datasets.importing import Import, import_scans

    given: dict[str, Any] = {name: value for name, value in vars(arguments).items() if value is not None}
    sources = {kind: given[kind] for kind in KINDS if kind in given}
    if not sources:
        raise UsageError("give at least one scan, such as --t1w FOLDER --t2w FOLDER")
    metadata: dict[str, dict[str, Any]] = {}
    for name, (kind, key) in SIDECAR_FLAGS.items():
        if name in given:
            metadata.setdefault(kind, {})[key] = given[name]
    request = Import(
        arguments.participant.removeprefix("sub-"),
        arguments.session and arguments.session.removeprefix("ses-"),
        sources,
        metadata,
        arguments.asl_order,
        participant_cells={name: given[name] for name in ["species"] if name in given} | dict(arguments.column),
        session_cells={name: given[name] for name in SESSION_COLUMNS if name in given},
    )
    imported = import_scans(arguments.bids_dir, request, arguments.overwrite)
    print_moves(imported.set_aside)
    for path in imported.images:
        print(f"Imported {path}")
    folders = [str(arguments.bids_dir), str(arguments.bids_dir / "derivatives" / "brainrisk")]
    print("Next:", shlex.join(["brainrisk", *folders, "participant", "--participant-label", request.participant]))
    return 0
