"""Stored stage results. A manifest is written last, and holds only while its outputs are intact."""

import hashlib
import json
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from bidsapp import __version__
from bidsapp.datasets import edits
from bidsapp.datasets.files import remove_partial_files, write_text
from bidsapp.datasets.nifti import read_mask, read_series
from bidsapp.datasets.set_aside import set_aside
from bidsapp.datasets.tables import Cells
from bidsapp.imaging.image import Image
from bidsapp.workflows.contract import Finding, Result, Value

Stage = Literal["extract", "outcome", "predict", "change", "metrics", "report"]
CASE_STAGES: tuple[Stage, ...] = ("extract", "outcome", "predict", "change", "metrics")


class Recipe(BaseModel):
    """Everything that a stage's result depends on."""

    # SHA-256 by BIDS URI.
    inputs: dict[str, str] = {}
    facts: dict[str, Any] = {}
    options: dict[str, Any] = {}
    definitions: dict[str, str] = {}
    # Of an extraction: the version of how scans are read, and the SHA-256 of each edited mask, by file name.
    reading: int = 0
    edits: dict[str, str] = {}
    # Keys of earlier stages, and of the model.
    upstream: list[str] = []

    def scan_hash(self, stem: str) -> str:
        """The SHA-256 of a visit's first scan, on whose grid its outputs lie."""
        return self.inputs[next(iter(self.facts[stem]["roles"].values()))]

    @property
    def key(self) -> str:
        content = json.dumps(json.loads(self.model_dump_json()), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()


class StoredResult(BaseModel):
    stem: str
    session: str | None
    metrics: dict[str, Value] = {}
    # Paths within the output folder, by name.
    images: dict[str, str] = {}
    findings: list[Finding] = []
    details: dict[str, Any] = {}


class Manifest(BaseModel):
    # Masks have a stamp in their sidecars from version 2 on.
    format_version: Literal[1, 2] = 2
    software_version: str = __version__
    recipe: Recipe
    # The URIs of the inputs that came from --derivatives. Version 1 does not tell.
    given: list[str] | None = None
    # A stage that raised is tried again by the next run; one that failed a check is not.
    raised: bool = False
    results: list[StoredResult] = []
    # Sizes by path within the output folder; None while they are being written.
    outputs: dict[str, int | None] = {}


@dataclass(frozen=True)
class Store:
    """One participant's results for one workflow."""

    out_dir: Path
    workflow: str
    participant_id: str

    @property
    def folder(self) -> Path:
        return self.out_dir / self.participant_id / "manifests"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other jobs away from this participant."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            remove_partial_files(self.folder.parent)
            yield

    def cases(self) -> list[str]:
        ending = self._path("", "extract").name
        return [path.name.removesuffix(ending) for path in sorted(self.folder.glob(f"*{ending}"))]

    def read(self, case: str, stage: Stage) -> Manifest | None:
        """A stage's manifest, whatever has become of its outputs."""
        try:
            return Manifest.model_validate_json(self._path(case, stage).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None

    def load(self, case: str, stage: Stage) -> Manifest | None:
        """A stage's manifest, if all its outputs are there as they were written."""
        manifest = self.read(case, stage)
        if manifest is None:
            return None
        is_intact = all(_is_intact(self.out_dir / name, size) for name, size in manifest.outputs.items())
        return manifest if is_intact else None

    def current(self, case: str, stage: Stage, recipe: Recipe) -> Manifest | None:
        manifest = self.load(case, stage)
        return manifest if manifest and not manifest.raised and manifest.recipe.key == recipe.key else None

    def sessions(self, case: str) -> set[str | None]:
        manifest = self.read(case, "extract")
        return {result.session for result in manifest.results} if manifest else set()

    def is_own(self, name: str) -> bool:
        """Whether a path from a manifest is this participant's."""
        return name.startswith(self.participant_id) and ".." not in Path(name).parts

    def place_for(self, path: Path) -> Path:
        """Where a stage's image goes. Beside an edited mask, which stays, ours lies among the manifests."""
        if edits.is_mask_path(path) and edits.find_edit(path, edits.read_stamp(path)):
            return self.folder / path.name.replace(".nii", "_used.nii")
        return path

    def save(
        self,
        case: str,
        stage: Stage,
        manifest: Manifest,
        outputs: Sequence[Path],
        write: Callable[[], object],
    ) -> Manifest:
        """Replace a stage's result. `write` makes the files in `outputs`; others in their way are set aside."""
        self.discard(case, stage)
        for path in outputs:
            if edits.is_mask_path(path):
                edits.remove_mask(self.out_dir, path)
            elif path.is_file():
                set_aside(self.out_dir, path)
        names = [path.relative_to(self.out_dir).as_posix() for path in outputs]
        if names:  # listed first, so that a rerun can clear up after a kill
            self._write(case, stage, manifest.model_copy(update={"outputs": dict.fromkeys(names)}))
        write()
        sizes = {name: (self.out_dir / name).stat().st_size for name in names}
        return self._write(case, stage, manifest.model_copy(update={"outputs": sizes}))

    def discard(self, case: str, *stages: Stage) -> None:
        """Remove stages with their outputs, apart from the masks that the user has edited."""
        for stage in reversed(stages):
            manifest = self.read(case, stage)
            outputs = manifest.outputs if manifest else {}
            sizes = {self.out_dir / name: size for name, size in outputs.items() if self.is_own(name)}
            # A mask's sidecar goes or stays with it.
            sidecars = {edits.sidecar_path(path) for path in sizes if edits.is_mask_path(path)}
            for path in sizes.keys() - sidecars:
                self._remove(path, sizes[path])
            self._path(case, stage).unlink(missing_ok=True)

    def results(self, *manifests: Manifest | None, cells: Mapping[str, Cells] | None = None) -> list[Result]:
        """The stages' results, merged for each visit. Images are read when they are asked for."""
        parts: dict[str, list[StoredResult]] = {}
        for manifest in filter(None, manifests):
            for result in manifest.results:
                parts.setdefault(result.stem, []).append(result)
        return [
            Result(
                stem,
                stages[0].session,
                metrics=ChainMap(*(stage.metrics for stage in reversed(stages))),
                images=StoredImages({k: self.out_dir / v for stage in stages for k, v in stage.images.items()}),
                findings=[finding for stage in stages for finding in stage.findings],
                details=ChainMap(*(stage.details for stage in reversed(stages))),
                cells=(cells or {}).get(stem, Cells()),
            )
            for stem, stages in parts.items()
        ]

    def _path(self, case: str, stage: Stage) -> Path:
        return self.folder / f"{case}_{self.workflow}-{stage}.json"

    def _remove(self, path: Path, size: int | None) -> None:
        """Delete an output only if it is as it was written."""
        if edits.is_mask_path(path):
            edits.remove_mask(self.out_dir, path)
        elif size is not None and path.is_file() and path.stat().st_size != size:
            set_aside(self.out_dir, path)
        else:
            path.unlink(missing_ok=True)

    def _write(self, case: str, stage: Stage, manifest: Manifest) -> Manifest:
        text = manifest.model_dump_json(indent=1, fallback=lambda array: array.tolist())
        write_text(self._path(case, stage), text + "\n")
        return Manifest.model_validate_json(text)


def _is_intact(path: Path, size: int | None) -> bool:
    """Whether an output is as it was written. A mask that was only saved again is."""
    if size is None or not path.is_file():
        return False
    stamp = edits.read_stamp(path) if edits.is_mask_path(path) else None
    return stamp.matches(path) if stamp else path.stat().st_size == size


@dataclass(frozen=True)
class StoredImages(Mapping[str, Image]):
    """Images that are read on every access and never kept, so that a cohort's stay on disk."""

    paths: Mapping[str, Path]

    def __getitem__(self, name: str) -> Image:
        if name.endswith("_mask"):
            return read_mask(self.paths[name])
        series = read_series(self.paths[name])
        return series.with_data(series.data[..., 0]) if series.data.shape[3] == 1 else series

    def __contains__(self, name: object) -> bool:
        return name in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)
