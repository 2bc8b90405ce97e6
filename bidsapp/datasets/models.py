"""Finding, reading and saving model files."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from bidsapp.datasets.files import read_json, write_text
from bidsapp.datasets.set_aside import SET_ASIDE, set_aside
from bidsapp.errors import BrainriskError, DataError, MissingInputError, UsageError
from bidsapp.learning.model_file import Model, parse_model

FILE_NAME = "model.json"
BUILTIN = "builtin:"
# In a catalogue, the one that was trained with neither --model-name nor --group-by.
UNNAMED = "unnamed"
# Where an output folder keeps the models that were replaced.
ARCHIVES = ("code/slurm", SET_ASIDE)


def load_models(source: str, workflow: str, builtin_folder: Path) -> dict[str, Model]:
    """The models of a file, a folder or `builtin:NAME`, by name. One that leaves no choice has the name ""."""
    if source.startswith(BUILTIN):
        builtins = {BUILTIN + path.stem: path for path in sorted(builtin_folder.glob("*.json"))}
        if source not in builtins:
            raise UsageError(f"{source}: no such model; {workflow} has {', '.join(builtins) or 'none built in'}")
        return {"": read_model(builtins[source])}
    path = Path(source)
    found = {each: read_model(each) for each in (_model_files(path) if path.is_dir() else [path])}
    if not found:
        raise MissingInputError(f"{path}: holds no {FILE_NAME}; the group level trains one")
    own = {each: model for each, model in found.items() if model.workflow == workflow}
    if not own:
        raise DataError(f"{path}: a model for {next(iter(found.values())).workflow}, not for {workflow}")
    (first, model), *others = own.items()
    if not others and (path in (first, first.parent) or not model.group):
        return {"": model}
    return _by_name(own)


def load_model(source: str, workflow: str, builtin_folder: Path) -> Model:
    models = load_models(source, workflow, builtin_folder)
    if len(models) > 1:
        raise UsageError(f"{source}: holds several models ({', '.join(models)}); name one of them")
    return next(iter(models.values()))


def _model_files(folder: Path) -> list[Path]:
    """Each `model.json` within it, apart from the replaced ones, and models of any name directly in it."""
    saved = [path for path in folder.rglob(FILE_NAME) if not _is_archived(path.relative_to(folder))]
    renamed = [path for path in folder.glob("[!.]*.json") if "predictors" in read_json(path)]
    return sorted({*saved, *renamed})


def _is_archived(relative_path: Path) -> bool:
    return any(f"/{archive}/" in f"/{relative_path.as_posix()}" for archive in ARCHIVES)


def _by_name(models: Mapping[Path, Model]) -> dict[str, Model]:
    """Named after what sets their paths apart. Copies of one model count once."""
    root = Path(
        os.path.commonpath([path.parent for path in models]) if len(models) > 1 else min(models).parent.parent
    )
    named: dict[str, Model] = {}
    for path, model in {model_id(model): (path, model) for path, model in models.items()}.values():
        place = path.relative_to(root)
        name = "/".join(place.parent.parts if path.name == FILE_NAME else place.with_suffix("").parts) or UNNAMED
        if named.setdefault(name, model) is not model:
            raise UsageError(f"{path}: another model there is also called {name}; rename one of them")
    return named


def read_model(path: Path) -> Model:
    return parse_model(read_json(path), str(path))


def model_id(model: Model) -> str:
    """A short name for a model's content."""
    return hashlib.sha256(model.model_dump_json(exclude={"software_version"}).encode()).hexdigest()[:12]


def check_replaceable(path: Path, model: Model) -> None:
    if _holds_another(path, model):
        raise UsageError(f"{path}: holds a different model; --model-name keeps both, --overwrite sets it aside")


def replace_model(out_dir: Path, path: Path, model: Model) -> None:
    """Save a model in the output folder. A different one that was there is set aside."""
    if _holds_another(path, model):
        set_aside(out_dir, path)
    write_model(path, model)


def write_model(path: Path, model: Model) -> None:
    write_text(path, model.model_dump_json(indent=1) + "\n")


def _holds_another(path: Path, model: Model) -> bool:
    try:
        return path.exists() and model_id(read_model(path)) != model_id(model)
    except BrainriskError:
        return True
