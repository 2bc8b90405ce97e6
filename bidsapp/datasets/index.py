"""Finding a participant's files in a BIDS dataset, without indexing everyone else."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, Self

from bidsapp.datasets.entities import Filter, parse_entities, read_filters
from bidsapp.datasets.files import read_json
from bidsapp.datasets.nifti import share_lattice
from bidsapp.datasets.tables import (
    NUMBER,
    Cells,
    Row,
    column_name,
    find_row,
    read_keyed_rows,
    read_rows,
    saved_copies,
)
from bidsapp.errors import BrainriskError, DataError, InvalidBidsError, MissingInputError, UsageError

GENERATOR = "brainrisk"
SIMULATOR = "brainrisk-demo"
ACQ_TIME = "acq_time"
LABEL = re.compile(r"[0-9A-Za-z+]+")
YEARS_PER_UNIT = {"month": 1 / 12, "week": 7 / 365.25, "day": 1 / 365.25}
NIFTI_ENDINGS = (".nii", ".nii.gz")
# What outlining programs save. Of these only NIfTI is read.
IMAGE_ENDINGS = (*NIFTI_ENDINGS, ".nrrd", ".mha", ".mhd", ".mgz", ".img", ".voi", ".mnc")
# The `space` labels that stand for a participant's own scans, in general or by naming one.
OWN_SPACES = {"orig", "native", "individual", "subject", "scanner", "anat"}
DIFFUSION_SPACES = {"dwi", "trace", "tracew", "adc"}
SCAN_SPACES = {"ncct", "t1w", "t2w", "flair", *DIFFUSION_SPACES}

# Their masks and maps have the same names as those that we read.
UNREAD = {"func", "fmap", "pet"}

# `given` is from --derivatives; `found` is from BIDS_DIR/derivatives when that flag is absent.
Origin = Literal["raw", "given", "found"]


@dataclass(frozen=True)
class Scan:
    """A NIfTI file. `entities` has pybids' names (`acquisition`, `run`, `desc`...) with text values."""

    path: Path
    root: Path
    origin: Origin
    entities: Mapping[str, str]
    # Whether it lies on the voxels of a raw scan, for a mask whose `space` label does not tell.
    lies_on_raw: bool = False
    # Whether it is one of our own outputs that the user has changed.
    is_edited: bool = False

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(".gz").removesuffix(".nii")

    @property
    def suffix(self) -> str:
        return self.name.rpartition("_")[2]

    @property
    def session(self) -> str | None:
        return self.entities.get("session")

    @property
    def space(self) -> str:
        return self.entities.get("space", "orig").lower()

    @property
    def is_mask(self) -> bool:
        return self.suffix.lower().endswith(("mask", "msk"))

    @property
    def is_native(self) -> bool:
        """An image in a template's space says nothing about this head's voxels."""
        return self.space in OWN_SPACES | SCAN_SPACES or self.lies_on_raw

    @property
    def is_users_mask(self) -> bool:
        """Any mask from --derivatives, or a lesion outline from anywhere."""
        return self.is_mask and (self.origin == "given" or "-lesion" in self.name)

    def is_source_of(self, mask: "Scan") -> bool:
        """Whether the mask names this run or acquisition as the one that it was drawn on."""
        named = mask.entities.keys() & {"run", "acquisition"}
        return bool(named) and all(self.entities.get(k) == mask.entities.get(k) for k in (*named, "datatype"))

    @property
    def relative_path(self) -> str:
        return self.path.relative_to(self.root).as_posix()

    def companions(self, ending: str) -> list[Path]:
        """The files that BIDS inheritance applies to this one, nearest last: `_dwi.bval`, `_T1w.json`..."""
        own = set(self.name.split("_")[:-1])
        folders = [folder for folder in reversed(self.path.parents) if folder.is_relative_to(self.root)]
        found = []
        for folder in folders:
            names = [name for name in _side_files(folder) if f"_{name}".lower().endswith(ending.lower())]
            applicable = [name for name in names if set(name.split("_")[:-1]) <= own]
            found += [folder / name for name in sorted(applicable, key=len)]
        return found

    def metadata(self) -> dict[str, Any]:
        sidecars = self.companions(f"_{self.suffix}.json")
        return {key: value for path in sidecars for key, value in read_json(path).items()}


@dataclass(frozen=True)
class Unused:
    """A file that was found in the dataset at `root` and not used."""

    path: Path
    root: Path
    reason: str

    @property
    def name(self) -> str:
        """Its path from the dataset's own folder on."""
        return self.path.relative_to(self.root.parent).as_posix()


@dataclass(frozen=True)
class Participant:
    label: str
    scans: Sequence[Scan]
    row: Row = field(default_factory=Row)
    session_rows: Mapping[str, Row] = field(default_factory=dict)
    # participants.json, if there is one.
    dictionary: Path | None = None
    # Their folder in the raw dataset.
    folder: Path | None = None
    # Their images that are not among `scans`, and tables that are not read.
    skipped: Sequence[Unused] = ()

    @property
    def id(self) -> str:
        return f"sub-{self.label}"

    @property
    def sessions(self) -> list[str | None]:
        """Sessions that have a scan. Their order is that of the labels, which says nothing about time."""
        return sorted({scan.session for scan in self.scans}, key=lambda session: session or "")

    def stem(self, session: str | None) -> str:
        return self.id if session is None else f"{self.id}_ses-{session}"

    def with_edited(self, paths: Iterable[Path], root: Path) -> Self:
        """With these masks of an output folder as given ones, ranked before all others."""
        edited = [replace(_scan(path, root, "given"), is_edited=True) for path in paths]
        return replace(self, scans=[*edited, *self.scans])

    def session_row(self, session: str | None) -> Row:
        return find_row(self.session_rows, "session_id", session or "")

    def cells(self, session: str | None) -> Cells:
        return Cells((self.session_row(session), self._first_scan_row(session), self.row))

    def row_with(self, column: str, session: str | None) -> Row:
        """The session's row if it has a value in that column, else the participant's."""
        return self.cells(session).row_with(column)

    def age_years(self, session: str | None) -> float | None:
        """None also for an age that is not a plain number."""
        row = self.row_with("age", session)
        age = row.number("age") if NUMBER.fullmatch(row.text("age") or "") else None
        return None if age is None else age * years_per_age_unit(self.dictionary)

    def find(
        self, session: str | None, *suffixes: str, origins: Sequence[Origin] = ("raw",), **entities: str
    ) -> list[Scan]:
        """A session's scans with one of these suffixes (in any letter case) and these entities, best first."""
        wanted = {suffix.lower() for suffix in suffixes}
        own = [scan for scan in self.scans if scan.session == session and scan.is_native]
        matches = [
            scan
            for scan in own
            if scan.origin in origins
            and scan.suffix.lower() in wanted
            and scan.entities.get("part", "mag") == "mag"
            and all(scan.entities.get(key) == value for key, value in entities.items())
        ]
        masks = [scan for scan in own if scan.is_users_mask]
        return sorted(matches, key=lambda scan: (origins.index(scan.origin), *_rank(scan, masks)))

    def _first_scan_row(self, session: str | None) -> Row:
        """The earliest scan's `acq_time`. The table's other cells are about single files."""
        name = f"{self.stem(session)}_scans.tsv"
        path = self.folder and self.folder.joinpath(f"ses-{session}" if session else "", name)
        try:
            rows = read_rows(path, "filename") if path and os.path.lexists(path) else []
            times = {time: row for row in rows if (time := row.time(ACQ_TIME))}
        except BrainriskError as error:
            return Row({ACQ_TIME: "unreadable"}, str(path), fault=str(error))
        return Row({ACQ_TIME: times[min(times)].text(ACQ_TIME)}, times[min(times)].place) if times else Row()


class Dataset:
    """A BIDS dataset with the derivatives and filters that apply to it."""

    def __init__(
        self,
        root: Path,
        derivatives: Sequence[Path] = (),
        filter_file: Path | None = None,
        sessions: Sequence[str] = (),
        validate: bool = True,
    ) -> None:
        for folder in (root, *derivatives):
            if not folder.is_dir():
                raise MissingInputError(f"{folder}: no such folder")
        _side_files.cache_clear()
        self.root = root
        self.validate = validate
        self.sessions = {session.removeprefix("ses-") for session in sessions}
        self.filters = read_filters(filter_file) if filter_file else []
        self.roots: list[tuple[Path, Origin]] = [(root, "raw")]
        self.roots += [(found, "given") for folder in derivatives for found in _derivative_roots(folder)]
        pipelines = [] if made_by(root / "derivatives", GENERATOR) else _derivative_roots(root / "derivatives")
        if not derivatives:
            self.roots += [(found, "found") for found in pipelines]
        self._unread_roots = [found for found in pipelines if found not in dict(self.roots)]
        if validate:
            _check_description(root)
        self.rows = read_keyed_rows(root / "participants.tsv", "participant_id", "sub-")
        self._table_copies = self._unread_copies(root / "participants.tsv")
        self._images_by_label: dict[str, tuple[list[Scan], list[Unused]]] = {}
        if not self.labels:
            raise InvalidBidsError(f"{root}: no sub-<label> folders; brainrisk-import makes a dataset from scans")
        for each in self.filters:
            if not each.is_standard:
                self._check_filter(each, filter_file)

    @cached_property
    def labels(self) -> list[str]:
        folders = [entry.name for entry in os.scandir(self.root) if entry.is_dir()]
        return sorted(name[4:] for name in folders if name.startswith("sub-"))

    @cached_property
    def simulated(self) -> bool:
        return made_by(self.root, SIMULATOR)

    def scans(self, label: str) -> list[Scan]:
        """A participant's images that pass the filters."""
        return self._images(label)[0]

    def participant(self, label: str) -> Participant:
        if not LABEL.fullmatch(label):
            raise InvalidBidsError(f"{self.root / f'sub-{label}'}: a label may hold only letters and digits")
        sessions_table = self.root / f"sub-{label}" / f"sub-{label}_sessions.tsv"
        dictionary = self.root / "participants.json"
        scans, skipped = self._images(label)
        return Participant(
            label,
            scans,
            find_row(self.rows, "participant_id", label),
            read_keyed_rows(sessions_table, "session_id", "ses-"),
            dictionary if dictionary.exists() else None,
            sessions_table.parent,
            [*skipped, *self._table_copies, *self._unread_copies(sessions_table)],
        )

    def check_name(self, scan: Scan) -> None:
        """Refuse a file that is about to be read if its name and its folders tell different stories."""
        folders = [part for part in Path(scan.relative_path).parts[:-1] if part.startswith(("sub-", "ses-"))]
        if self.validate and not set(folders) <= set(scan.name.split("_")):
            raise InvalidBidsError(
                f"{scan.path}: its name should start with {'_'.join(folders)}, as its folders do"
            )

    def _check_filter(self, query: Filter, path: Path | None) -> None:
        """A mistyped name would leave every scan in, and nobody would notice."""
        seen: dict[str, str] = {}
        for label in self.labels:
            scans = [_scan(path, self.root, "raw") for path in _image_files(self.root, label)]
            seen |= {scan.suffix.lower(): scan.suffix for scan in scans}
            if seen.keys() & set(query.suffixes):
                return
        raise UsageError(
            f'{path}: "{query.name}" applies to no scan, since none has the suffix {" or ".join(query.suffixes)}; '
            f"the dataset has {', '.join(sorted(seen.values()))}"
        )

    def _images(self, label: str) -> tuple[list[Scan], list[Unused]]:
        """A participant's images: those that a workflow may choose from, and the rest."""
        if label not in self._images_by_label:
            scans, skipped = [], []
            for root, origin in self.roots:
                for path in _image_files(root, label):
                    scan = _scan(path, root, origin)
                    if reason := _naming_fault(scan, label) or self._exclusion(scan):
                        skipped.append(Unused(path, root, reason))
                    else:
                        scans.append(scan)
            for root in self._unread_roots:
                reason = "with --derivatives, only the folders that it names are read"
                skipped += [Unused(path, root, reason) for path in _image_files(root, label)]
            self._images_by_label[label] = [_located(scan, scans) for scan in scans], skipped
        return self._images_by_label[label]

    def _unread_copies(self, table: Path) -> list[Unused]:
        return [Unused(path, self.root, f"only {table.name} is read") for path in saved_copies(table)]

    def _exclusion(self, scan: Scan) -> str | None:
        if self.sessions and scan.session not in self.sessions:
            return "--session-label leaves it out"
        if scan.origin == "raw" and not all(each.admits(scan.suffix, scan.entities) for each in self.filters):
            return "--bids-filter-file leaves it out"
        return None


def made_by(root: Path, generator: str) -> bool:
    try:
        makers = read_json(root / "dataset_description.json").get("GeneratedBy")
    except (DataError, MissingInputError):
        return False
    return isinstance(makers, list) and any(isinstance(m, dict) and m.get("Name") == generator for m in makers)


def _rank(scan: Scan, masks: Sequence[Scan]) -> tuple[Any, ...]:
    """The one rule for repeats. They follow motion, so a mask fits only its own run, and the last is best."""
    return (
        not scan.is_edited,
        not any(map(scan.is_source_of, masks)),
        "ceagent" in scan.entities,
        -int(scan.entities.get("run", 0)),
        # The late echo is the T2-weighted one.
        -int(scan.entities.get("echo", 0)) if scan.suffix.lower() == "t2w" else 0,
        len(scan.path.parts),
        len(scan.name),
        scan.path,
    )


def years_per_age_unit(dictionary: Path | None) -> float:
    """From the `Units` of `age` in participants.json."""
    columns = read_json(dictionary) if dictionary else {}
    age = next((entry for name, entry in columns.items() if column_name(name) == "age"), None)
    fields = {column_name(key): value for key, value in age.items()} if isinstance(age, dict) else {}
    unit = column_name(str(fields.get("units")))
    return next((years for name, years in YEARS_PER_UNIT.items() if unit.startswith(name)), 1)


def _check_description(root: Path) -> None:
    path = root / "dataset_description.json"
    try:
        missing = {"Name", "BIDSVersion"} - read_json(path).keys()
    except (DataError, MissingInputError) as error:
        raise InvalidBidsError(
            f"not a BIDS dataset: {error}; --skip-bids-validation goes on without it"
        ) from error
    if missing:
        raise InvalidBidsError(f"{path}: BIDS requires {' and '.join(sorted(missing))}")


def _derivative_roots(folder: Path) -> list[Path]:
    """The folder itself, which may hold participants, and the pipelines in it other than ours."""
    inner = [path for path in sorted(folder.glob("[!.]*/")) if not path.name.startswith("sub-")]
    return [folder, *(path for path in inner if not made_by(path, GENERATOR))] if folder.is_dir() else []


def _image_files(root: Path, label: str) -> Iterator[Path]:
    """The images in a participant's folder, and those that bear their name beside it."""
    paths = [root / name for name in sorted(_side_files(root)) if name.startswith(f"sub-{label}_")]
    for folder, subfolders, names in os.walk(root / f"sub-{label}", followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in UNREAD)
        paths += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
    return (path for path in paths if path.name.lower().endswith(IMAGE_ENDINGS))


def _scan(path: Path, root: Path, origin: Origin) -> Scan:
    return Scan(path, root, origin, parse_entities(path.relative_to(root).as_posix()))


def _naming_fault(scan: Scan, label: str) -> str | None:
    if not scan.path.name.endswith(NIFTI_ENDINGS):
        return "only .nii and .nii.gz files are read"
    if scan.path.parent == scan.root:
        return f"it must lie in a folder sub-{label}"
    return None if scan.name.startswith("sub-") else f"its name must start with sub-{label}_"


def _located(scan: Scan, scans: Sequence[Scan]) -> Scan:
    """A user's mask on the voxels of one of its session's scans fits that scan, whatever they call the space."""
    if scan.is_native or not scan.is_users_mask:
        return scan
    raw = [each for each in scans if each.origin == "raw" and each.session == scan.session and each.is_native]
    return replace(scan, lies_on_raw=any(share_lattice(scan.path, each.path) for each in raw))


@cache
def _side_files(folder: Path) -> list[str]:
    return [entry.name for entry in os.scandir(folder) if "." in entry.name[1:]]
