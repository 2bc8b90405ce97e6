"""The masks of 0.1.0, which have no stamp. Its manifests hold only their sizes, and some of their volumes."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from bidsapp.datasets.edits import Stamp, add_stamp, is_mask_path, read_labels, read_stamp
from bidsapp.datasets.nifti import encode_image, stored_axes
from bidsapp.datasets.set_aside import set_aside
from bidsapp.imaging.image import Image
from bidsapp.imaging.rodent_scale import MM3_PER_ML
from bidsapp.runner.store import CASE_STAGES, Store
from bidsapp.workflows.contract import Value


def infer_stamps(store: Store) -> dict[Path, Stamp]:
    """The stamps that a participant's unstamped masks would have had. An edited mask's matches nothing."""
    stamps = {}
    for path, size, metrics, scan_hash in _unstamped_masks(store):
        labels = read_labels(path)
        if labels is not None and _is_unedited(path, labels, size, metrics):
            stamps[path] = Stamp.of(path.read_bytes(), labels, scan_hash)
        else:
            stamps[path] = Stamp(scan_hash=scan_hash)
    return stamps


def stamp_masks(store: Store) -> None:
    """Put the inferred stamps in the sidecars, before the manifests that they come from are replaced."""
    for path, stamp in infer_stamps(store).items():
        labels = read_labels(path)
        # Sizes are no proof, so a mask that another program has saved is never deleted.
        if labels is not None and stamp.matches(path) and _encoded(path, labels) != path.read_bytes():
            set_aside(store.out_dir, path)
        add_stamp(path, stamp)


def _unstamped_masks(store: Store) -> Iterator[tuple[Path, int | None, Mapping[str, Value], str]]:
    """Each one's path and recorded size, its stage's metrics, and the hash of its scan."""
    for case in store.cases():
        extract = store.read(case, "extract")
        if extract is None or extract.format_version > 1:
            continue
        for manifest in filter(None, (store.read(case, stage) for stage in CASE_STAGES)):
            for result in manifest.results:
                for name in filter(store.is_own, result.images.values()):
                    path = store.out_dir / name
                    if is_mask_path(path) and path.is_file() and read_stamp(path) is None:
                        scan_hash = extract.recipe.scan_hash(result.stem)
                        yield path, manifest.outputs.get(name), result.metrics, scan_hash


def _is_unedited(path: Path, labels: Image, size: int | None, metrics: Mapping[str, Value]) -> bool:
    if size is None:  # the run was stopped while it wrote
        return _encoded(path, labels) == path.read_bytes()
    if path.stat().st_size == size:
        return True
    # It may only have been saved again. One small edit in ten keeps the encoded size, so the volume must fit too.
    return len(_encoded(path, labels)) == size and _has_recorded_volume(labels, metrics)


def _encoded(path: Path, labels: Image) -> bytes:
    """The file as we would have written it."""
    return encode_image(labels, stored_axes(path))


def _has_recorded_volume(labels: Image, metrics: Mapping[str, Value]) -> bool:
    """Whether one of the metrics is the mask's volume, to the voxel."""
    voxel_volumes = {"ml": labels.voxel_ml, "mm3": labels.voxel_ml * MM3_PER_ML}
    counts = [
        round(value / voxel_volumes[unit])
        for name, value in metrics.items()
        if (unit := name.rpartition("_")[2]) in voxel_volumes and isinstance(value, float)
    ]
    return np.count_nonzero(labels.data) in counts
