"""Reading an atlas set's heads into standard space, and writing a prepared set."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp.datasets import atlases
from bidsapp.datasets.atlases import Atlas, AtlasInfo
from bidsapp.datasets.files import write_json
from bidsapp.datasets.nifti import read_image, read_mask, write_image
from bidsapp.errors import DataError, UsageError, naming
from bidsapp.imaging.heads import STANDARD_GRID, Head
from bidsapp.imaging.labelling import GREY_LEVELS, standardise

_loaded: dict[str, dict[str, Head]] = {}


def load_heads(atlas: Atlas, map: Callable[..., Iterable[Any]] = map) -> dict[str, Head]:
    """A set that is not prepared is aligned in memory, once in each process."""
    key = atlas.fingerprint
    if key not in _loaded:
        read = _read_prepared if atlas.info.format_version else _read_and_standardise
        _loaded[key] = dict(zip(atlas.files, map(read, atlas.files.values()), strict=True))
    return _loaded[key]


@cache
def reference_head() -> Head:
    """The head that defines standard space."""
    return _read_prepared(atlases.find_atlas(atlases.REFERENCE_SET).files[atlases.REFERENCE_HEAD])


def check_new_folder(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder}: is not empty; remove it, or choose another place for the atlas set")


def write_atlas(folder: Path, heads: Mapping[str, Head], info: AtlasInfo) -> None:
    """The description goes last: only with it does the folder count as a prepared set."""
    for name, head in heads.items():
        for part, image in vars(head).items():
            if image:
                stored = (
                    image.data if image.data.dtype == bool else np.rint(image.data * GREY_LEVELS).astype(np.uint8)
                )
                write_image(folder / f"{name}_{atlases.ENDINGS[part]}.nii.gz", image.with_data(stored))
    write_json(folder / atlases.INFO_FILE, info.model_dump() | {"format_version": atlases.FORMAT_VERSION})


def _read(files: Mapping[str, Path]) -> Head:
    images = {part: (read_image if part in ("t1w", "t2w") else read_mask)(path) for part, path in files.items()}
    for part, image in images.items():
        if not image.data.any():
            raise DataError(f"{files[part]}: the image is empty")
    return Head(**images)


def _read_and_standardise(files: Mapping[str, Path]) -> Head:
    head = _read(files)
    with naming(files["t1w"]):
        return standardise(head, reference_head())


def _read_prepared(files: Mapping[str, Path]) -> Head:
    images = {}
    for part, image in vars(_read(files)).items():
        if image and not image.shares_grid(STANDARD_GRID):
            raise DataError(f"{files[part]}: not on a prepared set's grid; remove {atlases.INFO_FILE} to use it")
        if image:
            images[part] = image if image.data.dtype == bool else image.with_data(image.data / GREY_LEVELS)
    return Head(**images)
