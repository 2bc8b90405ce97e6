"""Telling a mask that we wrote from one that the user has edited since.

A mask's sidecar holds a stamp of what was written. The sidecar is written first and removed last, so whenever
a run stops, a mask without a matching stamp is the user's.
"""

import hashlib
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ValidationError

from bidsapp.datasets.files import read_json, write_json
from bidsapp.datasets.hashes import hash_file
from bidsapp.datasets.nifti import read_image, read_mask
from bidsapp.datasets.set_aside import set_aside
from bidsapp.errors import BrainriskError
from bidsapp.imaging.image import GRID_TOLERANCE_MM, Image

STAMP_KEY = "AsWritten"
MASK_ENDINGS = ("_mask.nii.gz", "_dseg.nii.gz")


class Stamp(BaseModel):
    """A mask as it was written. The hashes are SHA-256."""

    # Of the scan that it was made for.
    scan_hash: str | None = None
    file_hash: str | None = None
    # These two outlast saving it again in another program.
    voxel_hash: str | None = None
    affine: list[list[float]] | None = None

    @classmethod
    def of(cls, content: bytes, image: Image, scan_hash: str | None) -> Self:
        return cls(
            scan_hash=scan_hash,
            file_hash=hashlib.sha256(content).hexdigest(),
            voxel_hash=_voxel_hash(image),
            affine=image.affine.tolist(),
        )

    def matches(self, path: Path) -> bool:
        """Whether the file holds the same labels at the same places, however it is coded and compressed."""
        if hash_file(path) == self.file_hash:
            return True
        labels = read_labels(path)
        if labels is None or self.affine is None:
            return False
        is_in_place = np.allclose(labels.affine, self.affine, atol=GRID_TOLERANCE_MM)
        return is_in_place and _voxel_hash(labels) == self.voxel_hash


def is_mask_path(path: Path) -> bool:
    """Whether an output of this name holds a mask or labels."""
    return path.name.endswith(MASK_ENDINGS)


def sidecar_path(image: Path) -> Path:
    return image.with_name(image.name.removesuffix(".gz").removesuffix(".nii") + ".json")


def read_stamp(path: Path) -> Stamp | None:
    try:
        return Stamp.model_validate(read_json(sidecar_path(path)).get(STAMP_KEY))
    except (BrainriskError, ValidationError):
        return None


def add_stamp(path: Path, stamp: Stamp) -> None:
    sidecar = sidecar_path(path)
    write_json(sidecar, (read_json(sidecar) if sidecar.exists() else {}) | {STAMP_KEY: stamp.model_dump()})


def read_labels(path: Path) -> Image | None:
    """A mask or a segmentation as uint8; None if the file cannot be read."""
    try:
        image = read_image(path) if "_dseg." in path.name else read_mask(path)
    except BrainriskError:
        return None
    return image.with_data(np.rint(image.data).astype(np.uint8))


def saved_copies(path: Path) -> list[Path]:
    """The files at a mask's path. An editor may save it uncompressed."""
    return [each for each in (path, path.with_suffix("")) if each.is_file()]


def find_edit(path: Path, stamp: Stamp | None) -> Path | None:
    """The user's own mask at the path of one of ours, if there is one."""
    changed = (each for each in saved_copies(path) if stamp is None or not stamp.matches(each))
    return next((each for each in changed if not _is_damaged(each)), None)


def remove_mask(out_dir: Path, path: Path) -> None:
    """Remove a mask and its sidecar unless the user has edited it. A damaged file or a copy is set aside."""
    stamp = read_stamp(path)
    if find_edit(path, stamp):
        return
    if path.is_file() and stamp and stamp.matches(path):
        path.unlink()
    for other in saved_copies(path):
        set_aside(out_dir, other)
    sidecar_path(path).unlink(missing_ok=True)


def _voxel_hash(image: Image) -> str:
    return hashlib.sha256(repr(image.shape).encode() + image.data.astype(np.uint8).tobytes()).hexdigest()


def _is_damaged(path: Path) -> bool:
    """Whether its bytes are no image at all. One that opens, but whose header we refuse, is still an edit."""
    try:
        read_image(path)
    except BrainriskError as error:
        return error.__cause__ is not None or path.stat().st_size == 0
    return False
