"""What an imported scan takes the place of. None of it is deleted: it is kept under `sourcedata`."""

import gzip
import itertools
import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from bidsapp.datasets.files import read_bytes, write_bytes
from bidsapp.datasets.index import NIFTI_ENDINGS, Dataset, Participant, Scan
from bidsapp.datasets.nifti import share_lattice
from bidsapp.datasets.outlines import find_drawn_on, is_lesion_outline
from bidsapp.datasets.scan_kinds import ASL_CONTEXT, IMAGE, SIDECAR

REPLACED_FOLDER = "sourcedata/replaced"
ENDINGS = (*NIFTI_ENDINGS, SIDECAR, ".bval", ".bvec", ASL_CONTEXT)


def replaced_files(files: Mapping[Path, bytes]) -> list[Path]:
    """List the files of the scans that have these scans' names, apart from those that would stay as they are."""
    images = [path for path in files if path.name.endswith(IMAGE)]
    present = [path for image in images for path in _files_of(image)]
    return [path for path in present if files.get(path) != read_bytes(path)]


def stranded_outlines(root: Path, label: str, replaced: Iterable[Path], files: Mapping[Path, bytes]) -> list[Path]:
    """List the files of a participant's lesion outlines whose scan is about to become another image.

    An outline that is imported again along with the new scan is meant for that one.
    """
    changed = [path for path in replaced if path.name.endswith(NIFTI_ENDINGS) and not _is_same_image(path, files)]
    if not changed or not (root / f"sub-{label}").is_dir():
        return []
    participant = Dataset(root, validate=False).participant(label)
    outlines = [scan for scan in participant.scans if is_lesion_outline(scan) and scan.path not in files]
    stranded = [outline for outline in outlines if _is_drawn_on(changed, outline, participant)]
    return [path for outline in stranded for path in _files_of(outline.path)]


def keep_copies(root: Path, paths: Iterable[Path]) -> dict[Path, Path]:
    """Copy a dataset's files into a new numbered folder, and return where each went."""
    folders = (root / REPLACED_FOLDER / str(number) for number in itertools.count(1))
    folder = next(each for each in folders if not each.exists())
    copies = {path: folder / path.relative_to(root) for path in paths}
    for path, copy in copies.items():
        write_bytes(copy, read_bytes(path))
    return copies


def _files_of(image: Path) -> list[Path]:
    paths = [_with_ending(image, ending) for ending in ENDINGS]
    return [path for path in paths if os.path.lexists(path)]


def _with_ending(image: Path, ending: str) -> Path:
    return image.with_name(image.name.removesuffix(".gz").removesuffix(".nii") + ending)


def _is_same_image(old: Path, files: Mapping[Path, bytes]) -> bool:
    """Tell whether the new file differs from the old one in nothing but its compression."""
    new_content = gzip.decompress(files[_with_ending(old, IMAGE)])
    old_content = read_bytes(old)
    try:
        return new_content == (gzip.decompress(old_content) if old.suffix == ".gz" else old_content)
    except (OSError, EOFError, zlib.error):
        return False


def _is_drawn_on(images: list[Path], outline: Scan, participant: Participant) -> bool:
    if candidates := find_drawn_on(participant, outline):
        return candidates[0].path in images
    # An outline in a session without scans lies on the grid of another session's.
    return any(
        scan.path in images and not scan.is_mask and share_lattice(outline.path, scan.path)
        for scan in participant.scans
    )
