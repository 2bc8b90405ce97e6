"""The layout of the output folder, a BIDS derivative."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from bidsapp import __version__
from bidsapp.datasets.edits import STAMP_KEY, Stamp, is_mask_path, sidecar_path
from bidsapp.datasets.files import read_bytes, read_json, write_bytes, write_json, write_text
from bidsapp.datasets.index import GENERATOR, Dataset, Scan, made_by
from bidsapp.datasets.nifti import encode_image, stored_axes
from bidsapp.errors import BrainriskError, CannotCreateError, UsageError
from bidsapp.imaging.image import Image

BIDS_VERSION = "1.10.0"
# What BIDS URIs call the dataset of the scans, and the output folder itself.
RAW, OWN = "raw", ""
NOT_IN_BIDS = ("*.html", "group", "*_metrics.tsv", "*_metrics.json", "manifests", "perf")
README = """\
Results of brainrisk, research software that is not a medical device.
Start with the HTML reports in this folder. Each metrics table has a JSON file that explains its columns.
"""


def check_output_folder(out_dir: Path, dataset: Dataset) -> None:
    """Refuse a folder where writing could touch inputs or someone else's dataset."""
    inside_raw = out_dir.is_relative_to(dataset.root) and dataset.root / "derivatives" not in out_dir.parents
    inputs = [root for root, origin in dataset.roots if origin == "given" or _holds_participants(root)]
    if inside_raw or any(root == out_dir or _is_in_a_participant(out_dir, root) for root in inputs):
        raise UsageError(
            f"{out_dir}: the output folder is an input or lies in one; "
            f"choose another, such as {dataset.root / 'derivatives' / GENERATOR}"
        )
    is_dataset = (out_dir / "dataset_description.json").exists() or _holds_participants(out_dir)
    if is_dataset and not made_by(out_dir, GENERATOR):
        raise UsageError(f"{out_dir}: holds a dataset that brainrisk did not make; choose another output folder")


def create_output_folder(out_dir: Path, dataset: Dataset) -> None:
    """Write the files at its root, keeping what the user has added to them, such as authors.

    Simultaneous jobs write the same bytes, each file whole, so they cannot race.
    """
    links = known_links(out_dir, link_names(dataset))
    earlier = _description(out_dir)
    other_makers = [maker for maker in earlier.get("GeneratedBy", []) if not _is_us(maker)]
    description = {"Name": "brainrisk results", **earlier} | {
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": GENERATOR, "Version": __version__}, *other_makers],
        "SourceDatasets": [{"URL": dataset.root.as_uri(), "Name": dataset_name(dataset)}],
        "DatasetLinks": {name: root.as_uri() for name, root in sorted(links.items())},
    }
    ignore_file = out_dir / ".bidsignore"
    try:
        write_json(out_dir / "dataset_description.json", description)
        lines = read_bytes(ignore_file).splitlines() if ignore_file.exists() else []
        patterns = dict.fromkeys([*lines, *map(str.encode, NOT_IN_BIDS)])
        write_bytes(ignore_file, b"\n".join(patterns) + b"\n")
        if not (out_dir / "README").exists():
            write_text(out_dir / "README", README)
    except OSError as error:
        raise CannotCreateError(f"{out_dir}: cannot write the output folder ({error.strerror})") from error


def dataset_name(dataset: Dataset) -> str:
    """Empty if it has no description."""
    with suppress(BrainriskError):
        return str(read_json(dataset.root / "dataset_description.json").get("Name", ""))
    return ""


def recorded_source(out_dir: Path) -> tuple[Path, str | None] | None:
    """The folder and the name of the dataset of the last run, if there was one. 0.1.0 kept no name."""
    root = known_links(out_dir, {}).get(RAW)
    match _description(out_dir).get("SourceDatasets"):
        case [{"Name": str(name)}, *_] if root:
            return root, name
    return (root, None) if root else None


def link_names(dataset: Dataset) -> dict[Path, str]:
    """What BIDS URIs call each input dataset."""
    names = {dataset.root: RAW}
    for root, _ in dataset.roots:
        if root not in names and _holds_participants(root):
            name = f"derivatives-{root.name}".replace(":", "-")
            names[root] = f"{name}-{len(names)}" if name in names.values() else name
    return names


def known_links(out_dir: Path, links: Mapping[Path, str]) -> dict[str, Path]:
    """Input datasets by name: this run's, and those that stored results of earlier runs may still cite."""
    uris = _description(out_dir).get("DatasetLinks", {})
    earlier = {name: Path(unquote(urlparse(uri).path)) for name, uri in uris.items()}
    return earlier | {name: root for root, name in links.items()}


def source_uri(scan: Scan, links: Mapping[Path, str]) -> str:
    return f"bids:{links[scan.root]}:{scan.relative_path}"


def split_uri(uri: str) -> tuple[str, str]:
    """A BIDS URI's dataset, and the path within it."""
    _, link, path = uri.split(":", 2)
    return link, path


def session_folder(out_dir: Path, stem: str) -> Path:
    return out_dir.joinpath(*(part for part in stem.split("_") if part.startswith(("sub-", "ses-"))))


def image_path(out_dir: Path, stem: str, name: str) -> Path:
    """Where an image such as `anat/desc-brain_mask` goes."""
    datatype, ending = name.split("/")
    return session_folder(out_dir, stem) / datatype / f"{stem}_{ending}.nii.gz"


def write_derived_image(
    path: Path,
    image: Image,
    like: Path,
    sources: Sequence[str],
    metadata: Mapping[str, Any],
    scan_hash: str | None = None,
) -> None:
    """Write an image in the axis order of the file `like`, whose SHA-256 is `scan_hash`, with its sidecar."""
    content = encode_image(image, stored_axes(like))
    stamp = {STAMP_KEY: Stamp.of(content, image, scan_hash).model_dump()} if is_mask_path(path) else {}
    write_json(sidecar_path(path), {**metadata, "Sources": list(sources), **stamp})
    write_bytes(path, content)


def _description(out_dir: Path) -> dict[str, Any]:
    return read_json(out_dir / "dataset_description.json") if made_by(out_dir, GENERATOR) else {}


def _is_us(maker: object) -> bool:
    return isinstance(maker, dict) and maker.get("Name") == GENERATOR


def _holds_participants(root: Path) -> bool:
    return any(root.glob("sub-*/"))


def _is_in_a_participant(folder: Path, root: Path) -> bool:
    return root in folder.parents and folder.relative_to(root).parts[0].startswith("sub-")
