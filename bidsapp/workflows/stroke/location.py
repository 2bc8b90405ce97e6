"""Where the core lies: its volume by arterial territory, by structure, and by the user's own regions."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bidsapp.datasets import stroke_atlas
from bidsapp.imaging.grids import resample_mask
from bidsapp.imaging.heads import STANDARD_GRID
from bidsapp.imaging.image import Array, Image
from bidsapp.imaging.regions import label_lesions, volumes_by_label_ml
from bidsapp.workflows import column
from bidsapp.workflows.found import Found
from bidsapp.workflows.stroke import IN_STANDARD_SPACE, STRUCTURES, TERRITORIES
from bidsapp.workflows.stroke.anatomy import Anatomy
from bidsapp.workflows.stroke.core import Core

# A thinner slab could come from many heights of the brain.
MIN_SPAN_MM = 40


def add_location(found: Found, anatomy: Anatomy, core: Core, regions: Path | None) -> None:
    """Add the core's place to the metrics, and the lesions in standard space to the images."""
    found.metrics["lesion_count"] = label_lesions(core.mask)[1] if core.is_definite else 0
    if anatomy.span_mm < MIN_SPAN_MM:
        found.note("the lesion's territory and structures were not assessed: the slab is too thin to place")
        return
    to_standard = anatomy.to_standard
    territories = _volumes_ml(core.mask, stroke_atlas.TERRITORY_MAP, TERRITORIES, to_standard)
    structures = _volumes_ml(core.mask, stroke_atlas.STRUCTURE_MAP, STRUCTURES, to_standard)
    found.metrics |= {f"core_{name}_ml": ml for name, ml in (territories | structures).items()}
    if core.is_definite and not core.is_diffuse:
        found.metrics["main_territory"] = max(territories, key=lambda name: territories[name])
    if regions:
        _add_regions(found, core.mask, regions, to_standard)
    found.details["to_standard"] = to_standard
    found.images |= in_standard_space(found.images, to_standard)


def in_standard_space(images: Mapping[str, Image], to_standard: Array) -> dict[str, Image]:
    """The lesions among a visit's images, on the template's grid and under their names there."""
    to_scan = np.linalg.inv(to_standard)
    return {
        standard_name: resample_mask(images[name], STANDARD_GRID, to_scan)
        for name, standard_name in IN_STANDARD_SPACE.items()
        if name in images
    }


def _volumes_ml(mask: Image, path: Path, names: Mapping[str, str], to_standard: Array) -> dict[str, float]:
    volumes = volumes_by_label_ml(mask, stroke_atlas.read_bundled_map(path), to_standard)
    return {name: volumes.get(number, 0.0) for number, name in enumerate(names, start=1)}


def _add_regions(found: Found, mask: Image, path: Path, to_standard: Array) -> None:
    labels = stroke_atlas.read_regions(path)
    volumes = volumes_by_label_ml(mask, labels, to_standard)
    columns = {}
    for number in np.unique(labels.data[labels.data > 0]).tolist():
        name = f"core_region_{number}_ml"
        found.metrics[name] = volumes.get(number, 0.0)
        columns[name] = column(f"The core in region {number} of {path.name}", "mL")
    found.details["columns"] = columns
