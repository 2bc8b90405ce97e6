"""NIfTI files to and from `Image`. However a scan is stored, it is read as the same image."""

import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError
from nibabel import orientations
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from bidsapp.datasets.files import write_bytes
from bidsapp.errors import BrainriskError, DataError, MissingInputError, TooLargeError
from bidsapp.imaging.image import Array, Image, is_same_lattice

MAX_VOXELS_PER_VOLUME = 200_000_000
MAX_VALUES = 1_000_000_000
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
POINTER_PREFIXES = (b"version https://git-lfs", b"/annex/objects", b"../")
# Voxel sizes that differ by more than this, in powers of ten, differ by over 2%.
SIZE_TOLERANCE = 0.01
MIN_GREY_LEVELS = 20
UNREADABLE: Any = (ImageFileError, HeaderDataError, OSError, EOFError, ValueError, zlib.error, IsalError)
RAS = orientations.axcodes2ornt("RAS")


def read_image(path: Path) -> Image:
    """A 3D image as float32 on RAS-ordered axes. Values that are not finite become 0."""
    series = read_series(path)
    if series.data.shape[3] != 1:
        raise DataError(f"{path}: expected one volume, found {series.data.shape[3]}")
    return series.with_data(series.data[..., 0])


def read_series(path: Path) -> Image:
    """Like `read_image`, but always 4D."""
    with _read_whole(path) as nifti:
        return _as_read(nifti.get_fdata(dtype=np.float32), nifti, path)


def read_volume_means(path: Path, groups: Array) -> Image:
    """Like `read_series`, with one volume for each group number: the mean of its members. Much faster."""
    with _read_whole(path) as nifti:
        volumes = np.asanyarray(nifti.dataobj).reshape(-1, len(groups), order="F").T
        means = [volumes[groups == group].mean(axis=0, dtype=np.float32) for group in range(groups.max() + 1)]
        return _as_read(np.transpose(means), nifti, path)


def read_grid(path: Path) -> Image:
    """An empty image on the grid that `read_image` gives, from the header alone."""
    with _opened(path) as nifti:
        series = _as_read(np.zeros(nifti.shape[:3], bool), nifti, path)
    return series.with_data(series.data[..., 0])


def read_mask(path: Path) -> Image:
    """A boolean mask, from any coding: 0/1, 0/255, region numbers, or fractions cut at half their peak."""
    image = read_image(path)
    values = image.data if image.data.max() > 0 else -image.data  # 255 in a signed byte is -1
    return image.with_data(values > (0.5 if _holds_region_numbers(values) else max(values.max() / 2, 0)))


def read_header(path: Path) -> nib.Nifti1Header:
    with _opened(path) as nifti:
        return nifti.header


def stored_axes(path: Path) -> Array:
    """For each stored axis, the axis that it becomes when read, and 1 or -1 for its direction."""
    with _opened(path) as nifti:
        return orientations.io_orientation(_affine(nifti, path))


def share_lattice(path: Path, other: Path) -> bool:
    """Whether two files have their voxels at the same places. One that cannot be read has none."""
    try:
        with _opened(path) as first, _opened(other) as second:
            return is_same_lattice(_affine(first, path), _affine(second, other))
    except BrainriskError:
        return False


def write_image(path: Path, image: Image, axes: Array = RAS) -> None:
    write_bytes(path, encode_image(image, axes))


def encode_image(image: Image, axes: Array = RAS) -> bytes:
    """As `.nii.gz` with the `stored_axes` of a source file, so that the two share a grid."""
    image = _reorient(image, orientations.ornt_transform(orientations.io_orientation(image.affine), axes))
    stored_type = {"b": np.uint8, "f": np.float32}.get(image.data.dtype.kind, image.data.dtype)
    stored = np.empty(image.data.shape, stored_type, order="F")
    _copy_transposing(image.data, stored)
    nifti = nib.Nifti1Image(stored, image.affine)
    nifti.set_qform(image.affine, "scanner")
    nifti.set_sform(image.affine, "scanner")
    nifti.header.set_xyzt_units("mm", "sec")
    return igzip.compress(nifti.to_bytes(), compresslevel=1, mtime=0)


def _holds_region_numbers(values: Array) -> bool:
    """An interpolated 0/255 mask holds whole numbers too, but many, and its highest is the commonest."""
    levels, counts = np.unique(values[values > 0], return_counts=True)
    # Scaled integers do not bring whole numbers back exactly.
    is_whole = values.max() > 0.5 and np.abs(levels - np.round(levels)).max() < 0.01
    return bool(is_whole and (len(levels) < MIN_GREY_LEVELS or counts[-1] < counts.max()))


def _as_read(data: Array, nifti: nib.Nifti1Image, path: Path) -> Image:
    affine, volumes = _affine(nifti, path), data.reshape(*(*nifti.shape, 1, 1)[:3], -1, order="F")
    image = _reorient(Image(volumes, affine), orientations.io_orientation(affine))
    # Each volume is contiguous, since a series is worked on volume by volume.
    values = np.moveaxis(np.empty((volumes.shape[3], *image.shape), data.dtype), 0, 3)
    _copy_transposing(image.data, values)
    if not np.isfinite([values.min(), values.max()]).all():
        values[~np.isfinite(values)] = 0
    return image.with_data(values)


def _copy_transposing(source: Array, target: Array) -> None:
    """Between a file's order and ours. Plane by plane it stays in the cache, and is several times faster."""
    for y in range(source.shape[1]):
        target[:, y] = source[:, y]


def _reorient(image: Image, transform: Array) -> Image:
    affine = image.affine @ orientations.inv_ornt_aff(transform, image.shape)
    return Image(orientations.apply_orientation(image.data, transform), affine)


@contextmanager
def _opened(path: Path) -> Iterator[nib.Nifti1Image]:
    _check_content_is_here(path)
    try:
        nifti = nib.load(path)
        if not isinstance(nifti, nib.Nifti1Image):
            raise DataError(f"{path}: not a NIfTI image")
        if math.prod(nifti.shape[:3]) > MAX_VOXELS_PER_VOLUME or math.prod(nifti.shape) > MAX_VALUES:
            raise TooLargeError(
                f"{path}: its shape {nifti.shape} is past the limit of {MAX_VOXELS_PER_VOLUME:,} voxels "
                f"a volume and {MAX_VALUES:,} values in all"
            )
        if nifti.get_data_dtype().kind not in "iuf" or min(nifti.shape) < 1:
            raise DataError(f"{path}: holds no magnitude image ({nifti.get_data_dtype()}, {nifti.shape})")
        yield nifti
    except UNREADABLE as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"{path}: damaged, truncated or not NIfTI ({cause})") from error


@contextmanager
def _read_whole(path: Path) -> Iterator[nib.Nifti1Image]:
    """nibabel stops before gzip's checksum, so on its own it reads a corrupted file as other numbers."""
    with _opened(path) as checked, (igzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        yield type(checked).from_stream(file)
        file.seek(0, os.SEEK_END)


def check_present(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise MissingInputError(f"{path}: a link to content that is not here; with git-annex, `datalad get` it")
    if not path.is_file():
        raise MissingInputError(f"{path}: no such file")


def _check_content_is_here(path: Path) -> None:
    check_present(path)
    size = path.stat().st_size
    if size == 0:
        raise DataError(f"{path}: the file is empty")
    if size < 1024 and path.read_bytes().startswith(POINTER_PREFIXES):
        raise MissingInputError(f"{path}: a git-annex or Git LFS pointer, not an image; fetch its content")


def _affine(nifti: nib.Nifti1Image, path: Path) -> Array:
    """The sform if it is set, else the qform, in millimetres."""
    forms = [form for form, code in (nifti.get_sform(coded=True), nifti.get_qform(coded=True)) if code]
    if not forms:
        raise DataError(f"{path}: no orientation (qform and sform codes are 0), so left and right are unknown")
    affine = np.array(forms[0], float)
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise DataError(f"{path}: its orientation matrix is singular")
    if subject := _disagreement(forms[0][:3, :3], forms[-1][:3, :3]):
        raise DataError(f"{path}: its qform and sform disagree on {subject}; correct the wrong one")
    affine[:3] *= MM_PER_UNIT.get(int(nifti.header["xyzt_units"]) & 7, 1.0)
    return affine


def _disagreement(sform: Array, qform: Array) -> str | None:
    """A shift or a tilt is a past alignment, and a tenfold scale is usual for rodents. Neither moves a result."""
    s_sizes, q_sizes = np.linalg.norm(sform, axis=0), np.linalg.norm(qform, axis=0)
    # Half a turn, as between DICOM's axes and NIfTI's, swaps the sides without mirroring.
    is_turned = (sform[0] / s_sizes) @ (qform[0] / q_sizes) < -0.5
    if is_turned or np.linalg.det(sform) * np.linalg.det(qform) < 0:
        return "left and right"
    powers = np.log10(s_sizes / q_sizes)
    return "the voxel size" if np.abs(powers - np.round(powers[0])).max() > SIZE_TOLERANCE else None
