"""The Boutiques descriptor, made from the argument parser so that the two cannot drift apart."""

import argparse
import json
from pathlib import Path
from typing import Any

from bidsapp import __version__
from bidsapp.errors import BrainriskError
from bidsapp.workflows.options import PATHS_OR_NAMES

# The names that the BIDS execution specification gives these arguments.
SPECIFIED_IDS = {
    "bids_dir": "InputDataset",
    "out_dir": "OutputLocation",
    "level": "AnalysisLevel",
    "help": "Help",
    "version": "ToolVersion",
}
TYPES: dict[Any, str] = {int: "Number", float: "Number", Path: "File"}
# Folders that a run makes are not files that must exist.
CREATED = ("out_dir", "work_dir")
# The inputs that also take a name, which a platform must not look for as a file.
NAMED = {"Model": "a built-in model, as builtin:NAME", "Atlas": "a name from brainrisk-atlas list"}


class PrintDescriptor(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        print(json.dumps(descriptor(parser), indent=2))
        parser.exit()


def descriptor(parser: argparse.ArgumentParser) -> dict[str, Any]:
    actions = sorted(parser._actions, key=lambda action: bool(action.option_strings))
    inputs = [_input(action) for action in actions if not isinstance(action, PrintDescriptor)]
    inputs += [_by_name(each) for each in inputs if each["id"] in NAMED]
    errors: list[type[BrainriskError]] = [BrainriskError, *BrainriskError.__subclasses__()]
    return {
        "name": parser.prog,
        "tool-version": __version__,
        "schema-version": "0.5",
        "description": parser.description,
        "command-line": " ".join([parser.prog, *(each["value-key"] for each in inputs)]),
        "container-image": {"type": "docker", "image": f"brainrisk:{__version__}", "entrypoint": True},
        "inputs": inputs,
        "output-files": [
            {"id": "Results", "name": "A BIDS derivative with reports", "path-template": "[OutputLocation]"}
        ],
        "error-codes": [{"code": error.exit_code, "description": error.meaning} for error in errors],
        "suggested-resources": {"cpu-cores": 2, "ram": 4},
        "tags": {"domain": ["neuroinformatics", "mri"], "application-type": "bids"},
    }


def _input(action: argparse.Action) -> dict[str, Any]:
    name = SPECIFIED_IDS.get(action.dest, action.dest.title().replace("_", ""))
    choices = ("participant", "group") if action.dest == "level" else action.choices
    optional = {
        "command-line-flag": next((flag for flag in action.option_strings if flag.startswith("--")), None),
        "list": action.nargs == "+",
        "integer": action.type is int,
        "value-choices": choices and list(choices),
    }
    return {
        "id": name,
        "name": action.dest.replace("_", " "),
        "description": (action.help or "").replace("%%", "%"),
        "type": _type(action),
        "value-key": f"[{name}]",
        "optional": bool(action.option_strings),
    } | {key: value for key, value in optional.items() if value}


def _by_name(file_input: dict[str, Any]) -> dict[str, Any]:
    name = f"{file_input['id']}ByName"
    return file_input | {
        "id": name,
        "name": f"{file_input['name']} by name",
        "description": f"in place of {file_input['id']}: {NAMED[file_input['id']]}",
        "type": "String",
        "value-key": f"[{name}]",
    }


def _type(action: argparse.Action) -> str:
    """A platform copies or mounts only the inputs of type File."""
    if action.nargs == 0:
        return "Flag"
    if action.dest in PATHS_OR_NAMES:
        return "File"
    return "String" if action.dest in CREATED else TYPES.get(action.type, "String")
