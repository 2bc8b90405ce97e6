"""`brainrisk`: the BIDS App's command line, made from the workflows' options."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import bidsapp
from bidsapp.cli.boutiques import PrintDescriptor
from bidsapp.cli.command import Parser, execute
from bidsapp.runner.summary import Reading, Summary
from bidsapp.workflows import NAMES, load_workflow
from bidsapp.workflows.options import Options, flag_name, value_type

# Up to so many participants' answers are printed with their details and notes.
FEW_REPORTS = 3


def main(argv: Sequence[str] | None = None) -> int:
    return execute(build_parser(), _analyse, argv)


def build_parser() -> Parser:
    parser = Parser(
        prog="brainrisk",
        usage="brainrisk BIDS_DIR OUT_DIR {participant,group} [options]",
        description="Predict injury from acute brain MRI. Research software, not a medical device.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("bids_dir", type=Path, metavar="BIDS_DIR", help="the BIDS dataset; it is only read")
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR", help="where results and reports go")
    parser.add_argument(
        "level",
        metavar="{participant,group}",
        help="participant measures and, with --model, predicts; group trains and validates a model",
    )
    parser.add_argument("--workflow", choices=NAMES, help="inferred when the data fit exactly one")
    parser.add_argument("--bids-exec-spec", action=PrintDescriptor, nargs=0, help="print the Boutiques descriptor")
    workflows, common = list(map(load_workflow, NAMES)), {each.name for each in fields(Options)}
    learners = "; ".join(f"{workflow.name}: {', '.join(workflow.learners)}" for workflow in workflows)
    for each in fields(Options):
        _add_option(parser, each, f". {learners}" if each.name == "learner" else "")
    owned = {workflow.name: {each.name: each for each in fields(workflow.options)} for workflow in workflows}
    titles, groups = {workflow.name: f"{workflow.name}: {workflow.title}" for workflow in workflows}, {}
    for name, each in {name: each for own in owned.values() for name, each in own.items()}.items():
        owners = " and ".join(workflow for workflow, own in owned.items() if name in own)
        if name not in common:
            if owners not in groups:
                groups[owners] = parser.add_argument_group(titles.get(owners, owners))
            _add_option(groups[owners], each)
    return parser


def print_summary(summary: Summary) -> None:
    for stem, roles in summary.inputs.items():
        print(stem)
        for role, path in roles.items():
            print(f"  {role}: {path}")
        for absent in summary.missing.get(stem, ()):
            print(f"  missing: {absent}")
    for name, unused in summary.unused.items():
        print(name)
        for path, reason in unused.items():
            print(f"  not used: {path} ({reason})")
    for path in summary.set_aside:
        print(f"Set aside: {path}")
    for name, reason in summary.left_out.items():
        print(f"{name} left out: {reason}", file=sys.stderr)
    for name, reason in summary.failures.items():
        print(f"{name} failed: {reason}", file=sys.stderr)
    for reading in summary.readings:
        _print_reading(reading, in_full=len(summary.reports) <= FEW_REPORTS)
    for name, reasons in summary.outliers.items():
        print(f"{name} is an outlier: {'; '.join(reasons)}")
    for path in summary.models:
        print(f"Model: {path}")
    if summary.reports:
        first, *others = summary.reports
        print(f"Reports: {first.parent / f'sub-*_{summary.workflow}.html'}" if others else f"Report: {first}")


def _print_reading(reading: Reading, in_full: bool) -> None:
    """A failure's reason has been printed already."""
    print(f"{reading.name}: {reading.answer}" + (f" [QC: {reading.qc}]" if reading.qc else ""))
    lines = [reading.detail, *(() if reading.qc == "fail" else reading.notes)] if in_full else []
    if name := reading.metrics.get("model_name"):
        lines.append(f"Model {name}: {reading.metrics['model_choice']}")
    for line in filter(None, lines):
        print(f"  {line}")


def _analyse(arguments: argparse.Namespace) -> int:
    summary = bidsapp.run(**vars(arguments))
    print_summary(summary)
    return summary.exit_code


def _add_option(parser: Any, each: Field[Any], more_help: str = "") -> None:
    kind, takes_several = value_type(each)
    names, text = [flag_name(each.name), *each.metadata["aliases"]], each.metadata["help"].replace("%", "%%")
    if kind is bool:
        parser.add_argument(*names, action="store_true", help=text)
        return
    if each.default not in (None, ()):
        text += f" (default: {each.default:{'g' if kind is float else ''}})"
    several = {"nargs": "+", "action": "extend"} if takes_several else {}
    metavar, choices = each.metadata["metavar"], each.metadata["choices"]
    parser.add_argument(*names, type=kind, metavar=metavar, choices=choices, help=text + more_help, **several)
