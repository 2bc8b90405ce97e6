"""Where a user's file goes when one of ours must take its place. Nothing there is ever removed."""

from itertools import count
from pathlib import Path

# BIDS leaves the content of `sourcedata` free.
SET_ASIDE = "sourcedata/set-aside"


def set_aside(out_dir: Path, path: Path) -> None:
    """Move a file of the output folder to `SET_ASIDE/N/`, under its own path, with the first N that is free."""
    places = (out_dir / SET_ASIDE / str(number) / path.relative_to(out_dir) for number in count(1))
    target = next(place for place in places if not (place.exists() or place.is_symlink()))
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)


def files_set_aside(out_dir: Path) -> set[Path]:
    return {path for path in (out_dir / SET_ASIDE).rglob("*") if not path.is_dir()}
