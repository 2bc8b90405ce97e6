"""Putting one person's NIfTI or DICOM scans into a BIDS dataset. Nothing is written until all of them are read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from bidsapp.datasets.derivatives import BIDS_VERSION
from bidsapp.datasets.files import read_bytes, write_bytes, write_json
from bidsapp.datasets.index import LABEL, NIFTI_ENDINGS, years_per_age_unit
from bidsapp.datasets.replacing import keep_copies, replaced_files, stranded_outlines
from bidsapp.datasets.scan_files import MAX_TRACE_VOLUMES, ScanFiles, read_scan_files
from bidsapp.datasets.scan_kinds import IMAGE, KINDS, OUTLINES_FOLDER, PERFUSION_MAPS
from bidsapp.datasets.table_edits import with_cells
from bidsapp.errors import CannotCreateError, MissingInputError, UsageError


@dataclass(frozen=True)
class Import:
    participant: str
    session: str | None
    # A NIfTI file, or a folder or file of one DICOM series, by kind.
    sources: Mapping[str, Path]
    # Sidecar values that the files lack, by kind.
    metadata: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    asl_order: str | None = None
    participant_cells: Mapping[str, str] = field(default_factory=dict)
    # They go in the participant's row when there is no session. `age` is in years.
    session_cells: Mapping[str, str] = field(default_factory=dict)

    @property
    def entities(self) -> list[str]:
        return [f"sub-{self.participant}", *([f"ses-{self.session}"] if self.session else [])]

    def path(self, root: Path, kind: str, ending: str) -> Path:
        """Return where a file of one kind of scan lies in the dataset."""
        datatype, suffix = KINDS[kind].name.split("/")
        dataset = root / OUTLINES_FOLDER if kind == "lesion" else root
        return dataset.joinpath(*self.entities, datatype, "_".join([*self.entities, suffix + ending]))


@dataclass(frozen=True)
class Imported:
    images: list[Path]
    # Where each file that had to make room now lies, by its former path.
    set_aside: Mapping[Path, Path]


def import_scans(root: Path, request: Import, overwrite: bool = False) -> Imported:
    """Add the scans and their cells to a dataset. Only with `overwrite` may they replace others."""
    for label in (request.participant, request.session):
        if label is not None and not LABEL.fullmatch(label):
            raise UsageError(f"the label {label!r} may hold only letters and digits")
    files = _read_files(root, request)
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CannotCreateError(f"{root}: cannot make the dataset's folder ({error.strerror})") from error
    with FileLock(root / ".import.lock"):
        _check_sessions(root, request)
        replaced = replaced_files(files)
        if replaced and not overwrite:
            raise UsageError(f"{replaced[0]}: holds another scan; --session adds a visit, --overwrite replaces it")
        tables = _edited_tables(root, request, overwrite)
        outlines = stranded_outlines(root, request.participant, replaced, files)

        # In this order, an import that is interrupted never leaves an old outline on a new scan.
        set_aside = keep_copies(root, [*outlines, *replaced])
        for path in set_aside:
            path.unlink()
        _describe(root, request)
        for path, content in (tables | files).items():
            if not path.exists() or read_bytes(path) != content:
                write_bytes(path, content)
    return Imported([path for path in files if path.name.endswith(IMAGE)], set_aside)


def _read_files(root: Path, request: Import) -> dict[Path, bytes]:
    """Return the scans' files as they will lie in the dataset."""
    scans = {
        kind: read_scan_files(source, kind, request.metadata.get(kind, {}), request.asl_order)
        for kind, source in request.sources.items()
    }
    if "dwi" in scans and scans["dwi"].volumes > 1 and ".bval" not in scans["dwi"].contents:
        _check_is_trace_series(root, request, scans["dwi"])
        scans["trace"] = scans.pop("dwi")
    return {
        request.path(root, kind, ending): content
        for kind, scan in scans.items()
        for ending, content in scan.contents.items()
    }


def _check_is_trace_series(root: Path, request: Import, dwi: ScanFiles) -> None:
    """Scanners export b = 0 and trace images without their b-values. With the scanner's ADC, none are needed."""
    has_adc = "adc" in request.sources or any(request.path(root, "adc", end).exists() for end in NIFTI_ENDINGS)
    may_be_trace = dwi.volumes <= MAX_TRACE_VOLUMES and "trace" not in request.sources
    if not (may_be_trace and has_adc):
        other_way = ", or the scanner's map with --adc" if may_be_trace else ""
        raise MissingInputError(f"{dwi.source}: no b-values; give a NIfTI file with its .bval{other_way}")


def _check_sessions(root: Path, request: Import) -> None:
    folder = root / request.entities[0]
    if any(path.name.startswith("ses-") != bool(request.session) for path in folder.glob("*/")):
        wanted = "no --session" if request.session else "--session"
        raise UsageError(f"{folder}: BIDS cannot mix scans with and without sessions; give {wanted}")


def _edited_tables(root: Path, request: Import, overwrite: bool) -> dict[Path, bytes]:
    """Return the participants table and the sessions table as they will be."""
    participant, *session = request.entities
    session_cells = dict(request.session_cells)
    if "age" in session_cells:
        session_cells["age"] = _in_tables_unit(session_cells["age"], root / "participants.json")
    participant_cells = {**request.participant_cells, **({} if session else session_cells)}
    participants = root / "participants.tsv"
    tables = {participants: with_cells(participants, "participant_id", participant, participant_cells, overwrite)}
    if session:
        sessions = root / participant / f"{participant}_sessions.tsv"
        tables[sessions] = with_cells(sessions, "session_id", session[0], session_cells, overwrite)
    return tables


def _in_tables_unit(age_years: str, dictionary: Path) -> str:
    years_per_unit = years_per_age_unit(dictionary if dictionary.exists() else None)
    if years_per_unit == 1:
        return age_years
    return f"{float(age_years.removesuffix('+')) / years_per_unit:g}"


def _describe(root: Path, request: Import) -> None:
    """Add the descriptions that are missing, and tell the validator of the names that BIDS lacks."""
    descriptions: dict[Path, dict[str, Any]] = {root: {"Name": root.resolve().name, "DatasetType": "raw"}}
    if "lesion" in request.sources:
        outlines = {"Name": "Lesion outlines", "DatasetType": "derivative", "GeneratedBy": [{"Name": "Manual"}]}
        descriptions[root / OUTLINES_FOLDER] = outlines
    for folder, description in descriptions.items():
        if not (folder / "dataset_description.json").exists():
            write_json(folder / "dataset_description.json", description | {"BIDSVersion": BIDS_VERSION})

    ignore = root / ".bidsignore"
    content = read_bytes(ignore) if ignore.exists() else b""
    wanted = [f"*_{kind}.*".encode() for kind in request.sources if kind in ("dsc", *PERFUSION_MAPS)]
    if added := [line + b"\n" for line in wanted if line not in content.splitlines()]:
        line_break = b"\n" if content and not content.endswith(b"\n") else b""
        write_bytes(ignore, content + line_break + b"".join(added))
