"""Options as data. The command line and the Python API are both made from these fields."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from numbers import Real
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from bidsapp.errors import UsageError

# The first stage whose stored result an option changes.
Stage = Literal["extract", "outcome", "predict"]
# What a Python caller may give for each type of option. Text is never a truth value: bool("false") is True.
ACCEPTED: dict[type, tuple[Any, str]] = {
    int: (Real | str, "a whole number"),
    float: (Real | str, "a number"),
    str: (str | Real | PathLike, "text"),
    Path: (str | PathLike, "a path"),
}
# Text options that are a path if one of that name exists, and otherwise a name such as builtin:tu2022.
PATHS_OR_NAMES = ("model", "add_to", "atlas")


def option(
    default: Any,
    help: str,
    *,
    stage: Stage | None = None,
    metavar: str | None = None,
    choices: Sequence[str] | None = None,
    aliases: Sequence[str] = (),
    within: tuple[float, float] | None = None,
) -> Any:
    """A field that is also a flag. Its type is bool, int, float, str, Path or a tuple of one of them."""
    metadata = {"help": help, "stage": stage, "metavar": metavar, "choices": choices, "aliases": aliases}
    return field(default=default, metadata=metadata | {"within": within})


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every workflow takes. A workflow adds its own in a subclass."""

    participant_label: tuple[str, ...] = option(
        (),
        "participants to process, with or without sub- (default: all)",
        metavar="LABEL",
        aliases=["--participant_label"],
    )
    session_label: tuple[str, ...] = option(
        (),
        "sessions to process, with or without ses- (default: all)",
        metavar="LABEL",
        aliases=["--session_label"],
    )
    bids_filter_file: Path | None = option(
        None, "JSON queries that choose among scans, as in fMRIPrep", metavar="FILE"
    )
    skip_bids_validation: bool = option(
        False, "do not check the dataset's description and file names", aliases=["--skip_bids_validator"]
    )
    derivatives: tuple[Path, ...] = option((), "folders with your own masks and ready maps", metavar="DIR")
    model: str | None = option(
        None,
        "a model file, builtin:NAME, or a folder of models to choose from for each participant; "
        "participant predicts with it, group validates it",
        metavar="MODEL",
    )
    learner: str | None = option(None, "what group trains (default: the workflow chooses)", metavar="NAME")
    features: tuple[str, ...] = option((), "what group trains on (default: the workflow's set)", metavar="NAME")
    group_by: str | None = option(None, "train one model for each value in this table column", metavar="COLUMN")
    model_name: str | None = option(None, "save the model in a folder of this name", metavar="NAME")
    nprocs: int | None = option(
        None,
        "the whole CPU budget (default: the CPUs that this process may use)",
        metavar="N",
        aliases=["--n_cpus"],
        within=(1, 4096),
    )
    random_seed: int = option(0, "seed of everything random in training", metavar="N", within=(0, 2**32 - 1))
    overwrite: bool = option(
        False,
        "redo finished participants, setting edited masks aside; let group replace a different saved model",
    )
    dry_run: bool = option(False, "list the files that would be used, and what is missing; write nothing")
    work_dir: Path | None = option(
        None,
        "where temporary files go (default: the system's temporary folder)",
        metavar="DIR",
        aliases=["-w"],
    )
    verbose: bool = option(False, "show each stage, and the traceback of a failure", aliases=["-v"])

    def __post_init__(self) -> None:
        for each in fields(self):
            given, choices, within = (
                getattr(self, each.name),
                each.metadata["choices"],
                each.metadata["within"],
            )
            for value in given if isinstance(given, tuple) else () if given is None else (given,):
                if choices and value not in choices:
                    raise UsageError(f"{flag_name(each.name)} is {value!r}; choose from {', '.join(choices)}")
                if within and not within[0] <= value <= within[1]:
                    raise UsageError(f"{flag_name(each.name)} is {value}, outside {within[0]} to {within[1]}")

    def of_stage(self, stage: Stage) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.metadata["stage"] == stage}


SomeOptions = TypeVar("SomeOptions", bound=Options)


def value_type(each: Field[Any]) -> tuple[type, bool]:
    """The type of an option's values, and whether it takes several."""
    return (get_args(each.type) or (each.type,))[0], get_origin(each.type) is tuple


def build_options(kind: type[SomeOptions], given: Mapping[str, Any]) -> SomeOptions:
    """From plain Python values: text serves for a path, and one value or a list for a tuple."""
    values: dict[str, Any] = {}
    for each in fields(kind):
        value = given.get(each.name)
        if value is None:
            continue
        wanted, takes_several = value_type(each)
        if takes_several:
            is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
            values[each.name] = tuple(_convert(each.name, v, wanted) for v in (value if is_several else [value]))
        else:
            values[each.name] = _convert(each.name, value, wanted)
    return kind(**values)


def _convert(name: str, value: Any, wanted: type) -> Any:
    """The value as the option's type, unless that would change its meaning."""
    if wanted is bool:
        if isinstance(value, Hashable) and value in (True, False):
            return bool(value)
        raise UsageError(f"{flag_name(name)} must be True or False, not {value!r}")
    accepted, description = ACCEPTED[wanted]
    if isinstance(value, accepted) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            converted = wanted(fspath(value) if isinstance(value, PathLike) else value)
            is_rounded = wanted is int and converted != float(value)
            if not is_rounded:
                return converted
    raise UsageError(f"{flag_name(name)} must be {description}, not {value!r}")
