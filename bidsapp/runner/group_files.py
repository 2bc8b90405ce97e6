"""Replacing the files of an earlier `group` run, in a folder that may also hold the user's own."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bidsapp.datasets.files import read_json, write_json
from bidsapp.datasets.hashes import hash_file
from bidsapp.datasets.set_aside import set_aside
from bidsapp.errors import BrainriskError

# A study's figures. Where an earlier study had them and the new one has none, they are not replaced.
PERFORMANCE = "performance.tsv"
# The two parts of a folder that are replaced on their own.
STUDY, COHORT = "study", "cohort"
# 0.1.0 kept no record of its files. By part: one that it always wrote, and patterns for any others.
UNRECORDED = {
    STUDY: (
        PERFORMANCE,
        *("arm_participants.tsv", "arms.tsv", "coefficients.tsv", "comparisons.tsv", "likelihood_ratios.tsv"),
        *("predictions.tsv", "probability_tables.tsv", "risk_levels.tsv", "scores.tsv", "shift.tsv"),
        *("sweep.tsv", "thresholds.tsv", "volumes.tsv", "report.html", "maps/sub-*_label-infarct_*"),
    ),
    COHORT: ("metrics.tsv", "outliers.tsv", "choices.tsv"),
}


@contextmanager
def replacing(out_dir: Path, folder: Path, part: str) -> Iterator[Path]:
    """Yield an empty folder, whose files then replace those that were last written to `folder` as this `part`.

    If writing fails, nothing changes. A file is deleted only if it is as we wrote it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=folder) as new:
        yield Path(new)
        _replace(out_dir, folder, Path(new), part)


def _replace(out_dir: Path, folder: Path, new: Path, part: str) -> None:
    record = folder / f".{part}-files.json"
    earlier = _read_record(record) if record.exists() else _unrecorded(folder, part)
    written = {path.relative_to(new).as_posix(): hash_file(path) for path in new.rglob("*") if path.is_file()}
    for name, digest in written.items():
        path = folder / name
        if path.is_file() and hash_file(path) not in (earlier.get(name), digest):
            set_aside(out_dir, path)
        path.parent.mkdir(exist_ok=True)
        (new / name).replace(path)
    is_replaced = PERFORMANCE in written or PERFORMANCE not in earlier
    for name in earlier.keys() - written.keys():
        path = folder / name
        if path.is_file() and is_replaced and hash_file(path) == earlier[name]:
            path.unlink()
        elif path.is_file():
            set_aside(out_dir, path)
    write_json(record, dict(sorted(written.items())))


def _unrecorded(folder: Path, part: str) -> dict[str, str | None]:
    """The files that seem to be ours. Nothing proves it, so they have no hash, and are only ever set aside."""
    if not (folder / UNRECORDED[part][0]).exists():
        return {}
    paths = [path for pattern in UNRECORDED[part] for path in folder.glob(pattern)]
    return {path.relative_to(folder).as_posix(): None for path in paths}


def _read_record(record: Path) -> dict[str, str | None]:
    """The SHA-256 of each file that we wrote, by its path. One outside the folder is none of ours."""
    with suppress(BrainriskError):
        names = read_json(record).items()
        return {
            name: digest for name, digest in names if not (Path(name).is_absolute() or ".." in Path(name).parts)
        }
    return {}
