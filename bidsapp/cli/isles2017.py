"""`brainrisk-isles2017`: lay that cohort out as BIDS, and validate the stroke workflow on it."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import bidsapp
from bidsapp.cli.analysis import build_parser, print_summary
from bidsapp.cli.command import Parser, execute
from bidsapp.cli.importer import print_moves
from bidsapp.errors import DataError, MissingInputError, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="brainrisk-isles2017",
        usage="brainrisk-isles2017 ISLES_DIR OUT_DIR [brainrisk's options]",
        description="Lay out ISLES 2017 as BIDS, measure its cases, and train and validate a stroke model.",
        epilog="Other options go to both levels of brainrisk; with --model, that model is validated.",
    )
    parser.add_argument("source", metavar="ISLES_DIR", type=Path, help="the unpacked download; it is only read")
    parser.add_argument("out_dir", metavar="OUT_DIR", type=Path, help="where bids/ and results/ go")
    return execute(parser, _validate, argv, unknown="others")


def _validate(arguments: argparse.Namespace) -> int:
    bids, results = arguments.out_dir / "bids", arguments.out_dir / "results"
    if bids.resolve().is_relative_to(arguments.source.resolve()):
        raise UsageError(f"{arguments.out_dir}: the output folder lies in the input; choose another")
    words = [str(bids), str(results), "participant", "--workflow=stroke", *arguments.others]
    options = vars(build_parser().parse_args(words))
    is_complete = _lay_out(arguments.source, bids, options.get("overwrite", False))
    measured = bidsapp.run(**options)
    print_summary(measured)
    if not options.get("dry_run"):
        print_summary(bidsapp.run(**options | {"level": "group"}))
    return measured.exit_code if is_complete else 1


def _lay_out(source: Path, bids: Path, overwrite: bool) -> bool:
    """Returns whether every case could be read."""
    from bidsapp.datasets.importing import import_scans
    from bidsapp.datasets.isles2017 import case_imports, find_cases

    is_complete = True
    for label, folder in find_cases(source).items():
        try:
            for request in case_imports(label, folder):
                print_moves(import_scans(bids, request, overwrite).set_aside)
        except (DataError, MissingInputError) as error:
            print(f"{folder.name} failed: {error}", file=sys.stderr)
            is_complete = False
    return is_complete
