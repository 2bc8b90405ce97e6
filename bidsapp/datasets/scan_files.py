"""Reading one scan to import, from NIfTI or DICOM, as the files that BIDS wants for it."""

import gzip
import io
import json
import math
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bidsapp.datasets.dicom import convert_series
from bidsapp.datasets.dicom_timing import with_volume_timing
from bidsapp.datasets.files import read_bytes, read_json
from bidsapp.datasets.index import NIFTI_ENDINGS
from bidsapp.datasets.nifti import read_header, read_series
from bidsapp.datasets.scan_kinds import ASL_CONTEXT, IMAGE, SIDECAR
from bidsapp.errors import DataError, MissingInputError, UsageError, naming

ASL_PAIRS = {"control-first": ("control", "label"), "label-first": ("label", "control")}
# Sidecar fields that could identify someone, by how they start. dcm2niix leaves most of them out itself.
IDENTIFYING = re.compile(
    "Patient|Accession|AcquisitionDate|Referring|Operator|Study|SeriesInstance|Institution|Station|Device"
)
RAW_SERIES = ("dwi", "dsc", "asl")
# A scanner's trace series has one volume for each b-value, and clinical protocols have up to four.
MAX_TRACE_VOLUMES = 4


@dataclass(frozen=True)
class ScanFiles:
    source: Path
    volumes: int
    # By what follows the suffix in each file's name, such as `.bval`.
    contents: Mapping[str, bytes]


def read_scan_files(source: Path, kind: str, stated: Mapping[str, Any], asl_order: str | None) -> ScanFiles:
    """Read and check a scan. `stated` holds the sidecar values that the user gave."""
    if not source.exists():
        raise MissingInputError(f"{source}: no such file or folder")
    if source.name.lower().endswith(NIFTI_ENDINGS):
        return _read_nifti(source, source, kind, stated, asl_order)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return _read_nifti(source, convert_series(source, kind, Path(scratch)), kind, stated, asl_order)
        except DataError as error:  # the user knows nothing of the scratch folder
            raise DataError(re.sub(f"^{re.escape(scratch)}[^:]*", lambda _: str(source), str(error))) from error


def _read_nifti(
    source: Path, image: Path, kind: str, stated: Mapping[str, Any], asl_order: str | None
) -> ScanFiles:
    volumes = read_series(image).data.shape[3]
    most_volumes = MAX_TRACE_VOLUMES if kind == "trace" else 1
    if kind not in RAW_SERIES and volumes > most_volumes:
        raise DataError(f"{source}: {volumes} volumes, but --{kind} takes at most {most_volumes}")

    stem = image.name[: image.name.lower().rindex(".nii")]
    sidecar = image.with_name(stem + SIDECAR)
    metadata = read_json(sidecar) if sidecar.exists() else {}
    metadata = {key: value for key, value in metadata.items() if not IDENTIFYING.match(key)}
    if kind == "dsc":
        with naming(source):
            metadata = with_volume_timing(metadata, volumes)
        if "VolumeTiming" in metadata and "RepetitionTime" in stated:
            raise UsageError(f"{source}: states each volume's own time; leave out --repetition-time")
    metadata |= stated

    # Where the step between volumes has been settled here, the header must not go on contradicting it.
    is_timed_here = kind == "dsc" and (image != source or "RepetitionTime" in stated)
    contents = {
        IMAGE: _compressed(image, metadata.get("RepetitionTime") if is_timed_here else None),
        SIDECAR: json.dumps(metadata, indent=2).encode() + b"\n",
    }
    if kind == "dwi":
        gradients = {ending: image.with_name(stem + ending) for ending in (".bval", ".bvec")}
        contents |= {ending: read_bytes(path) for ending, path in gradients.items() if path.exists()}
    if kind == "asl":
        context = image.with_name(f"{stem.removesuffix('_asl')}_asl{ASL_CONTEXT}")
        contents[ASL_CONTEXT] = read_bytes(context) if context.exists() else _context(source, volumes, asl_order)
    return ScanFiles(source, volumes, contents)


def _compressed(image: Path, step_s: float | None) -> bytes:
    """Return a NIfTI file's content as `.nii.gz`, with this time between its volumes if one is given."""
    content = read_bytes(image)
    is_compressed = image.suffix.lower() == ".gz"
    checked = read_header(image)
    if step_s is None or math.isclose(checked["pixdim"][4], step_s, rel_tol=1e-4):
        return content if is_compressed else gzip.compress(content, 1, mtime=0)
    content = gzip.decompress(content) if is_compressed else content
    # nibabel clears the scaling in the header of a loaded image, so the file's own bytes are edited.
    header = type(checked).from_fileobj(io.BytesIO(content))
    header["pixdim"][4] = step_s
    header.set_xyzt_units(header.get_xyzt_units()[0], "sec")
    return gzip.compress(header.binaryblock + content[len(header.binaryblock) :], 1, mtime=0)


def _context(source: Path, volumes: int, asl_order: str | None) -> bytes:
    if asl_order is None:
        raise UsageError(f"{source}: say whether a control or a label image comes first, with --asl-order")
    if volumes % 2:
        raise DataError(f"{source}: {volumes} volumes are not pairs; put an _aslcontext.tsv beside the file")
    return "\n".join(["volume_type", *ASL_PAIRS[asl_order] * (volumes // 2), ""]).encode()
